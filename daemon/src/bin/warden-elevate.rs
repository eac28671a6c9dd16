//! `warden-elevate`: runs one listed action as root. Only the service starts it.

fn main() -> std::process::ExitCode {
    warden_protocol::exit::of_helper("warden-elevate", warden_elevate::serve())
}
