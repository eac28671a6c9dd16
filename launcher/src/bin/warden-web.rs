//! `warden-web`: serves the phone app and sends notifications. Only the daemon starts it.
//! Given a folder, it writes the app there, for `wardend app export`.

fn main() -> std::process::ExitCode {
    match std::env::args_os().nth(1) {
        Some(folder) => {
            warden_protocol::exit::of_helper("wardend", warden_web::export(folder.as_ref()))
        }
        None => warden_protocol::exit::of_helper("warden-web", warden_web::serve()),
    }
}
