//! Compiles the libnvidia-ml stand-in, which the library embeds.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/nvml.c");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("libnvidia-ml.so.1");
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-O1", "-Wall", "src/nvml.c", "-ldl", "-o"])
        .arg(library)
        .status()
        .map_err(|error| format!("cannot run cc: {error}; install a C compiler"))?;
    if !status.success() {
        return Err("cc could not compile src/nvml.c".into());
    }
    Ok(())
}
