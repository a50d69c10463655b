//! Text that GitHub's Markdown shows as it is.

use super::format::printable;

/// For cyclemap's own words and figures, such as `~1.2M` or `<3 ms`.
pub(crate) fn escaped(text: &str) -> String {
    let escape = |c: char| {
        "\\`*_~[]<>|&"
            .contains(c)
            .then_some('\\')
            .into_iter()
            .chain([c])
    };
    text.chars().flat_map(escape).collect()
}

/// For text from a profile. In a code span it is no markup, and mentions and links nobody.
pub(crate) fn code(text: &str) -> String {
    let text = printable(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    match text.trim() {
        "" => String::new(),
        text => format!("{fence}{padding}{text}{padding}{fence}"),
    }
}

/// The same in a table, where a bar ends the cell even in a code span. Renderers disagree on
/// whether a backslash before an escaped bar undoes the escape, so the two are kept apart.
pub(crate) fn code_cell(text: &str) -> String {
    code(text).replace("\\|", "\\ |").replace('|', "\\|")
}
