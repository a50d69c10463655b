//! Stores a field without the names of what is in it: `#[serde(with = "bulk")]`.
//!
//! It is for the long lists that files are mostly made of. The types inside are positional, so
//! they grow only by new variants and by fields added at the end with `#[serde(default)]`.
//! Formats for people see through it.

use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer, ser};

pub fn serialize<T: Serialize, S: Serializer>(value: &T, out: S) -> Result<S::Ok, S::Error> {
    if out.is_human_readable() {
        return value.serialize(out);
    }
    out.serialize_bytes(&rmp_serde::to_vec(value).map_err(ser::Error::custom)?)
}

pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    match input.is_human_readable() {
        true => T::deserialize(input),
        false => input.deserialize_any(Bulk(PhantomData)),
    }
}

/// Also takes the plain list or map that the field was before it became bulk.
struct Bulk<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Bulk<T> {
    type Value = T;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of records")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        rmp_serde::from_slice(bytes).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries))
    }
}
