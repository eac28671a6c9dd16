//! `warden-web`: serves the phone app and sends notifications. Only the daemon starts it.

fn main() -> std::process::ExitCode {
    warden_protocol::exit::of_helper("warden-web", warden_web::serve())
}
