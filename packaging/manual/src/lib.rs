//! Man pages and shell completions, made from a program's own command line so that they cannot
//! go stale.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;

/// Writes them where they belong under `share`, which stands for `/usr/share`.
pub fn write<C: CommandFactory>(share: &Path) -> io::Result<()> {
    write_with::<C>(share, |shell| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut C::command(), C::command().get_name(), &mut script);
        Ok(script)
    })
}

/// For a program with completion scripts of its own.
pub fn write_with<C: CommandFactory>(
    share: &Path,
    script: impl Fn(Shell) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let folder = |name: &str| {
        let folder = share.join(name);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(C::command(), folder("man/man1")?)?;
    let name = C::command().get_name().to_owned();
    for (shell, place, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        fs::write(folder(place)?.join(file), script(shell)?)?;
    }
    Ok(())
}
