//! Which source files are the user's own: the ones that they can change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{
    CodeKind, Device, Function, FunctionId, Profile, Site, SourceFrame, StackFrame, is_installed,
    python_package,
};
use crate::units::Address;

pub(crate) struct OwnCode {
    files: FxHashSet<Arc<str>>,
    /// The interpreted functions in those, by file and name.
    interpreted: FxHashMap<(Arc<str>, Arc<str>), FunctionId>,
}

impl OwnCode {
    /// Every source file or binary at or under one of the paths in `added` counts too.
    pub(crate) fn of(profile: &Profile, added: &[PathBuf]) -> Self {
        let is_added = |path: &str| added.iter().any(|it| Path::new(path).starts_with(it));
        let (mut files, mut built) = (FxHashSet::default(), FxHashSet::default());
        let functions = profile.functions.iter();
        let functions =
            functions.filter(|it| it.1.device == Device::Cpu && !it.1.frames.is_empty());
        for (_, function) in functions.clone() {
            let binary = function.module.path.as_deref().unwrap_or_default();
            let is_built =
                function.kind == CodeKind::Interpreted || !function.module.is_installed();
            let is_whole = is_added(binary);
            for frame in &function.frames {
                let Some((file, _)) = frame.position() else {
                    continue;
                };
                if is_added(file) || (is_whole && !frame.system) {
                    files.insert(file);
                } else if is_built && !frame.system {
                    built.insert(file);
                }
            }
        }
        // Names such as `<frozen os>` are no files.
        built.retain(|it| !is_installed(it) && !it.starts_with('<') && !is_launcher(profile, it));
        // A binary from elsewhere names files that nobody here has. Under --no-source, all do.
        if built.iter().any(|&it| profile.sources.contains_key(it)) {
            built.retain(|&it| profile.sources.contains_key(it));
        }
        if files.is_empty()
            && built.is_empty()
            && let Some(package) = main_package(profile)
        {
            let all = functions
                .clone()
                .filter_map(|it| it.1.frames[0].file.as_deref());
            files.extend(all.filter(|it| it.starts_with(package)));
        }
        let files = FxHashSet::from_iter(files.into_iter().chain(built).map(Arc::<str>::from));
        let interpreted = functions.filter(|it| it.1.kind == CodeKind::Interpreted);
        let interpreted = interpreted.filter_map(|(&id, function)| {
            let SourceFrame {
                file,
                function: name,
                ..
            } = function.frames[0].clone();
            Some(((file.filter(|it| files.contains(it))?, name?), id))
        });
        OwnCode {
            interpreted: interpreted.collect(),
            files,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn has(&self, frame: &SourceFrame) -> bool {
        frame.position().is_some_and(|it| self.files.contains(it.0))
    }

    pub(crate) fn has_part_of(&self, function: &Function) -> bool {
        function.device == Device::Cpu && function.frames.iter().any(|it| self.has(it))
    }

    pub(crate) fn interpreted(&self) -> impl Iterator<Item = FunctionId> {
        self.interpreted.values().copied()
    }

    /// The innermost own line that an instruction was inlined into. A closure that is written on the
    /// line that it is passed on gives way to that.
    pub(crate) fn line_at<'f>(
        &self,
        function: &'f Function,
        address: Address,
    ) -> Option<&'f SourceFrame> {
        let mut chain = function.chain(function.instruction(address)?);
        let innermost = chain.find(|it| self.has(it))?;
        Some(
            chain
                .filter(|it| it.position() == innermost.position())
                .last()
                .unwrap_or(innermost),
        )
    }

    /// The site of a stack's frame, if that is on an own line. An interpreted line's address is its number.
    pub(crate) fn site_of(&self, profile: &Profile, frame: &StackFrame) -> Option<Site> {
        match frame {
            StackFrame::Native(site) => {
                let function = profile.functions.get(&site.function)?;
                self.line_at(function, site.address).map(|_| *site)
            }
            StackFrame::Interpreted {
                function,
                file,
                line,
            } => {
                let id = self.interpreted.get(&(file.clone(), function.clone()))?;
                Some(id.at(Address((*line).into())))
            }
            _ => None,
        }
    }
}

/// Whether a file is the script by which a package manager starts an installed Python program.
fn is_launcher(profile: &Profile, file: &str) -> bool {
    const MOST_BYTES: usize = 600;
    let text = profile.sources.get(file).map_or("", |it| &it.text);
    let has_marks = || text.contains("sys.argv[0] = ") && text.contains("sys.exit(");
    file.ends_with("/runpy.py") || (text.len() < MOST_BYTES && has_marks())
}

/// The installed package that Python was started on, as by `-m`: the outermost of most stacks. It
/// stands in for own code, since the interpreter's functions would say nothing of it.
fn main_package(profile: &Profile) -> Option<&str> {
    let mut stacks = FxHashMap::<&str, usize>::default();
    for table in profile.runs.values().map(|it| &it.stacks) {
        let mut outermost = Vec::<Option<&str>>::new();
        for (frame, caller) in table.ids().filter_map(|it| table.get(it)) {
            let own = || match frame {
                StackFrame::Interpreted { file, .. } => Some(&**file)
                    .filter(|it| !it.starts_with("<frozen") && !is_launcher(profile, it)),
                _ => None,
            };
            outermost.push(caller.and_then(|it| outermost[it.0 as usize]).or_else(own));
        }
        for (count, file) in outermost.into_iter().flatten().dedup_with_count() {
            *stacks
                .entry(python_package(file).unwrap_or(file))
                .or_default() += count;
        }
    }
    python_package(stacks.into_iter().max_by_key(|it| (it.1, it.0))?.0)
}
