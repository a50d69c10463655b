//! A map that forgets what has not been used for long.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It keeps at least a `GENERATION` of entries, and at most two.
pub struct Recent<K, V, const GENERATION: usize> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V, const GENERATION: usize> Default for Recent<K, V, GENERATION> {
    fn default() -> Self {
        let (young, old) = Default::default();
        Recent { young, old }
    }
}

impl<K: Hash + Eq, V: Clone, const GENERATION: usize> Recent<K, V, GENERATION> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.young.remove(&key).or_else(|| self.old.remove(&key))
    }

    pub fn get(&mut self, key: K) -> Option<V> {
        self.young.get(&key).cloned().or_else(|| {
            let value = self.old.remove(&key)?;
            self.insert(key, value.clone());
            Some(value)
        })
    }
}
