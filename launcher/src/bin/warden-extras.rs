//! `warden-extras`: contracts, MCP and the doctor. `warden` becomes this program for those commands.

fn main() -> std::process::ExitCode {
    warden_extras::main()
}
