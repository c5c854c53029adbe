//! Compiles the libnvidia-ml stand-in, which the library embeds.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/nvml.c");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("libnvidia-ml.so.1");
    // For another architecture, Cargo's linker is that target's C compiler.
    let is_native = env::var("TARGET")? == env::var("HOST")?;
    let compiler = if is_native { "cc".to_owned() } else { env::var("RUSTC_LINKER")? };
    let status = Command::new(&compiler)
        .args(["-shared", "-fPIC", "-O1", "-Wall", "src/nvml.c", "-ldl", "-o"])
        .arg(library)
        .status()
        .map_err(|error| format!("cannot run {compiler}: {error}; install a C compiler"))?;
    if !status.success() {
        return Err(format!("{compiler} could not compile src/nvml.c").into());
    }
    Ok(())
}
