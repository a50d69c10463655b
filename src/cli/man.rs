//! `cyclemap man`: one manual page for all commands, made from their flags.

use std::io::{self, Write};

use clap_mangen::Man;

const DESCRIPTION: &str = r".SH DESCRIPTION
cyclemap divides sampled time by counted executions. That gives cycles and nanoseconds, with a 95%
interval, for an instruction or a source line of an unmodified program.
.B run
makes a profile, and
.BR report ,
.BR annotate ,
.B html
and
.B diff
read it.
";
const END: &str = r".SH ENVIRONMENT
.TP
.BR COLUMNS , \ LINES
The size to fit text to, when it does not go to a terminal.
.TP
.B NO_COLOR
Turns colour off.
.TP
.BR CYCLEMAP_CUPTI , \ CYCLEMAP_NVDISASM
The paths of NVIDIA's libcupti.so and nvdisasm.
.TP
.B TMPDIR
Where recordings are kept until the profile is saved.
.SH FILES
.TP
.I profile.cyclemap
The profile that commands write and read unless another is named.
.SH EXIT STATUS
Commands that run a program give its status. Otherwise it is 0 for success, 2 for a wrong
command line, 3 when the gate of diff \-\-fail\-above fails, and 1 for any other failure.
.SH EXAMPLES
.nf
cyclemap run \-\- ./app input.txt
cyclemap report \-\-by line \-\-unit ns
cyclemap annotate \-\-source
cyclemap diff profile.cyclemap.old profile.cyclemap
.fi
";

pub(super) fn write(command: clap::Command, out: &mut dyn Write) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    out.write_all(DESCRIPTION.as_bytes())?;
    for subcommand in command.get_subcommands() {
        let (page, mut text) = (Man::new(subcommand.clone()), Vec::new());
        page.render_description_section(&mut text)?;
        let usage = subcommand.clone().render_usage().to_string();
        writeln!(text, ".PP\n.nf\n{}\n.fi", usage.replace('-', r"\-"))?;
        page.render_options_section(&mut text)?;
        writeln!(
            out,
            ".SH \"CYCLEMAP {}\"",
            subcommand.get_name().to_uppercase()
        )?;
        for line in String::from_utf8_lossy(&text).lines() {
            match line.strip_prefix(".SH ") {
                Some("DESCRIPTION") => writeln!(out, ".PP")?,
                Some(heading) => writeln!(out, ".SS {heading}")?,
                None => writeln!(out, "{line}")?,
            }
        }
    }
    out.write_all(END.as_bytes())
}
