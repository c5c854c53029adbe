//! Text for people. Styles are dropped when stdout is no terminal, or NO_COLOR is set.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
pub(crate) use drover_explain::counted;
use jiff::SignedDuration;
use serde::Serialize;

pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default();

/// Lines on their way to stdout. What they quote cannot give orders to the terminal.
#[derive(Default)]
pub(crate) struct Text(String);

impl Text {
    pub(crate) fn line(&mut self, line: impl Display) {
        self.styled(Style::new(), line);
    }

    pub(crate) fn styled(&mut self, style: Style, line: impl Display) {
        let line = line.to_string();
        self.0 += &format!("{style}{}{style:#}\n", harmless(&line));
    }

    /// A heading, with a blank line above it.
    pub(crate) fn section(&mut self, heading: impl Display) {
        self.line("");
        self.styled(HEADING, heading);
    }

    /// Columns as kubectl lays them out. A heading that starts with `>` aligns to the right.
    pub(crate) fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.iter().map(|it| it.trim_start_matches('>')));
        for row in rows {
            table.add_row(row.iter().map(|cell| harmless(cell)));
        }
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 3));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().for_each(|line| self.line(line.trim_end()));
    }

    pub(crate) fn print(&self) -> Result<()> {
        quiet_if_piped(anstream::stdout().write_all(self.0.as_bytes()))
    }

    /// Takes the place of what the terminal shows.
    pub(crate) fn redraw(&self) -> Result<()> {
        quiet_if_piped(std::io::stdout().write_all(b"\x1b[H\x1b[2J"))?;
        self.print()
    }

    #[cfg(test)]
    pub(crate) fn plain(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_verbatim(&serde_json::to_string_pretty(value)?)
}

pub(crate) fn print_verbatim(line: &str) -> Result<()> {
    quiet_if_piped(writeln!(std::io::stdout(), "{line}"))
}

/// A remark, on stderr.
pub(crate) fn remark(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", harmless(&message.to_string()));
}

/// `drover status | head` is no failure, and there is nobody left to write for.
fn quiet_if_piped(written: std::io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

fn harmless(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        text.replace(char::is_control, " ").into()
    } else {
        text.into()
    }
}

pub(crate) fn money(dollars: f64) -> String {
    let decimals = if dollars.abs() < 100.0 { 3 } else { 0 };
    format!("${dollars:.decimals$}")
}

/// What an hourly cost comes to in a month, which AWS counts as 730 hours.
pub(crate) fn monthly(per_hour: f64) -> String {
    format!("${:.0}", per_hour * 730.0)
}

pub(crate) fn percent(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |it| format!("{:.0}%", it * 100.0))
}

/// In one unit, like kubectl's AGE.
pub(crate) fn span(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_move_the_cursor_or_start_a_line() {
        let mut text = Text::default();
        text.line("a\x1b[2Jb\nc");
        text.table(&["A", ">B"], [vec!["x\ry".to_owned(), "10".to_owned()]]);
        assert_eq!(text.0, "a [2Jb c\nA      B\nx y   10\n");
    }
}
