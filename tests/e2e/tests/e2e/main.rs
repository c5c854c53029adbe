//! The real binaries in the sandbox, one module for each topic. Build them first: `make test` does.

mod stand_ins;
