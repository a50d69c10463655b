//! The flags of the commands that put source files into a profile.

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::resolve::Resolver;
use crate::resolve::sources::Mapping;

#[derive(clap::Args)]
pub struct SourceFlags {
    /// Leave the text of source files out of the profile
    #[arg(long)]
    pub no_source: bool,
    /// Read the sources that were built under FROM from TO; `.` stands for relative paths.
    /// May be repeated
    #[arg(long, value_name = "FROM=TO")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Mapping::parse))]
    pub source_map: Vec<Mapping>,
}

impl SourceFlags {
    pub fn resolver(&self) -> Resolver {
        Resolver::new(self.no_source).with_source_map(&self.source_map)
    }
}
