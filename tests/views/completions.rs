//! The completion scripts, of which Bash's is run, and the manual page.

use crate::support::{Sandbox, stdout, succeed};

/// What Bash offers for the last of `words`.
fn offered(words: &[&str]) -> String {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(cyclemap "$@") COMP_CWORD=$#
        _cyclemap cyclemap "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo -n "${COMPREPLY[@]}""#;
    let sandbox = Sandbox::default();
    let mut bash = sandbox.command("bash");
    stdout(&succeed(
        bash.args(["-c", script, env!("CARGO_BIN_EXE_cyclemap")])
            .args(words),
    ))
}

#[test]
fn bash_completes_commands_flags_and_values() {
    assert_eq!(offered(&["ann"]), "annotate");
    assert_eq!(offered(&["diff", "--fa"]), "--fail-above");
    assert_eq!(offered(&["export", "--to", "p"]), "pprof perfetto parquet");
}

#[test]
fn the_other_shells_get_a_script_with_the_flags() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let output = succeed(&mut Sandbox::default().cyclemap(&["completions", shell]));
        assert!(stdout(&output).contains("fail-above"), "{shell}");
    }
}

#[test]
fn the_manual_page_has_every_command_and_its_flags() {
    let text = |arguments: &[&str]| stdout(&succeed(&mut Sandbox::default().cyclemap(arguments)));
    let (page, help) = (text(&["man"]), text(&["--help"]));
    assert!(page.contains(".TH cyclemap 1"));
    let commands = help.lines().skip_while(|&it| it != "Commands:").skip(1);
    let commands = commands.take_while(|it| !it.starts_with("  help"));
    let commands =
        Vec::from_iter(commands.filter_map(|it| it.strip_prefix("  ")?.split(' ').next()));
    assert!(commands.len() > 15);
    for command in commands.into_iter().filter(|it| !it.is_empty()) {
        assert!(
            page.contains(&format!(".SH \"CYCLEMAP {}\"", command.to_uppercase())),
            "{command}"
        );
    }
    assert!(page.contains("Usage: cyclemap run [OPTIONS] <PROGRAM>"));
    assert!(page.contains(r"\-\-fail\-above") && !page.contains(r"cpu\-loops"));
}
