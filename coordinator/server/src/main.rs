/// With the C library's, allocating takes a third of the time that reading objects does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    drover_coordinator::main()
}
