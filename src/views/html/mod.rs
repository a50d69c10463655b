//! A profile as one web page that needs no network.
//!
//! The page's script draws everything from blocks of JSON, which are gzipped and then encoded in
//! Base64. So nothing from a profile is ever seen by the HTML parser, and each view and each
//! function's code is unpacked only when it is opened.

mod calls;
mod code;
mod data;
mod flame;
mod functions;
mod overview;
mod roofline;
mod spots;
mod tables;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, BufWriter};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use regex_lite::Regex;
use serde::Serialize;

use self::calls::Calls;
use self::data::{Material, Page};
use self::functions::{FunctionIndex, has_code};
use super::annotate::listing::SourceLines;
use super::columns::weight_with_callees;
use crate::estimate::{Analysis, By, Inlined, Row};
use crate::profile::{CodeKind, Device};

const FRAME: &str = include_str!("assets/page.html");
const SLOT: &str = "<!-- assets and data -->";
const STYLES: [&str; 2] = [
    include_str!("assets/page.css"),
    include_str!("assets/views.css"),
];
/// Modules, each after those that it imports. They are joined into one.
const SCRIPTS: [&str; 18] = [
    include_str!("assets/dom.js"),
    include_str!("assets/profile.js"),
    include_str!("assets/links.js"),
    include_str!("assets/search.js"),
    include_str!("assets/figures.js"),
    include_str!("assets/grid.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/roofline.js"),
    include_str!("assets/overview.js"),
    include_str!("assets/heading.js"),
    include_str!("assets/detail.js"),
    include_str!("assets/panes.js"),
    include_str!("assets/code.js"),
    include_str!("assets/calls.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/tracks.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/main.js"),
];

/// The most bytes in the blocks that are neither code nor calls.
const MAX_VIEWS: usize = 2_500_000;
/// Functions' code is added, the hottest first, while the page stays under this.
const MAX_PAGE: usize = 9_000_000;

/// `favoured` matches the functions whose code is kept before any other's.
pub(crate) fn page(analysis: &Analysis, favoured: Option<&Regex>) -> io::Result<String> {
    let mut functions = analysis.rows(By::Function);
    let native = functions.len();
    functions.extend(analysis.interpreted_functions());
    let known = HashSet::<_>::from_iter(functions.iter().map(|it| it.id));
    functions.extend(
        analysis
            .launchers()
            .into_iter()
            .filter(|it| !known.contains(&it.id)),
    );
    let index = FunctionIndex::new(&functions);
    let material = Material {
        analysis,
        sources: SourceLines::new(analysis.profile),
        findings: analysis.findings(),
        kernels: analysis.gpu.kernels(),
        calls: Calls::new(analysis, &functions, &index),
        index,
    };
    let mut overview = Page::new(&material, &functions[..native], &functions);
    let mut blocks = overview.blocks()?;
    while blocks.len() > MAX_VIEWS && overview.halve() {
        blocks = overview.blocks()?;
    }
    if !functions.is_empty() {
        blocks += &block("calls", &material.calls)?;
    }

    let matches = |name: &str| favoured.is_some_and(|it| it.is_match(name));
    let is_favoured = |row: &Row| {
        matches(&row.function.label()) || Inlined::find(row.function, matches).is_some()
    };
    functions.retain(has_code);
    functions.sort_by_cached_key(|row| {
        (
            !is_favoured(row),
            !material.findings.iter().any(|it| it.id == row.id),
            weight_with_callees(row) == 0.0 && row.costs.gpu.kernel_ns.is_none(),
            // These have no instructions, and take little room.
            row.function.kind != CodeKind::Interpreted,
            row.function.device != Device::Gpu && row.costs.gpu.kernel_ns.is_none(),
            Reverse(weight_with_callees(row).abs().to_bits()),
        )
    });
    for function in &functions {
        let (number, listing) = (
            material.index.of(function.id),
            code::listing(&material, function),
        );
        let listing = block(&format!("listing{number}"), &listing)?;
        if blocks.len() + listing.len() <= MAX_PAGE {
            blocks += &listing;
        } else if blocks.len() > MAX_PAGE / 10 * 9 {
            break;
        }
    }
    let imports = Regex::new(r"(?m)^import [^;]*;\n").map_err(io::Error::other)?;
    let script = SCRIPTS.map(|it| imports.replace_all(it, "")).concat();
    let style = STYLES.concat();
    let content =
        format!("<style>\n{style}</style>\n{blocks}<script type=\"module\">\n{script}</script>");
    Ok(FRAME.replacen(SLOT, &content, 1))
}

fn block(id: &str, data: &impl Serialize) -> io::Result<String> {
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut json, data)?;
    let packed = BASE64_STANDARD.encode(json.into_inner()?.finish()?);
    Ok(format!(
        "<script type=\"text/plain\" id=\"{id}\">{packed}</script>\n"
    ))
}
