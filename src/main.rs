//! The `ravenclaws` binary.

fn main() -> std::process::ExitCode {
    ravenclaws::run()
}
