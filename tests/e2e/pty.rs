//! A terminal with a person at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::rig::{Rig, UID, until};

pub struct Screen {
    master: File,
    pub slave: File,
    child: Child,
    /// Everything shown so far, and how much of it has been matched.
    pub shown: String,
    matched: usize,
}

impl Screen {
    pub fn start(rig: &Rig, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(
            pty::openpt(flags | OpenptFlags::from_bits_retain(libc::O_NONBLOCK as _)).unwrap(),
        );
        pty::unlockpt(&master).unwrap();
        let slave = File::from(pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        std::os::unix::fs::fchown(&slave, Some(UID), None).unwrap();
        termios::tcsetwinsize(
            &master,
            Winsize {
                ws_row: 30,
                ws_col: 100,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        let end = || slave.try_clone().unwrap();
        let child = rig
            .command(UID, &["--ctty"], script)
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self {
            master,
            slave,
            child,
            shown: String::new(),
            matched: 0,
        }
    }

    /// An interactive shell, whose prompt is `ready>`.
    pub fn shell(rig: &Rig) -> Self {
        let mut screen = Self::start(rig, "PS1='ready> ' exec bash --norc -i");
        screen.expect("ready>");
        screen
    }

    fn read(&mut self) {
        let mut bytes = Vec::new();
        let _ = self.master.read_to_end(&mut bytes);
        self.shown.push_str(&String::from_utf8_lossy(&bytes));
    }

    /// Waits for `text` to appear after what was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let offset = until(&format!("the screen shows {text:?}"), || {
            self.read();
            self.shown[self.matched..].find(text)
        });
        self.matched += offset + text.len();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn answer(&mut self, letter: &str) {
        self.expect("then Enter");
        self.send(&format!("{letter}\r"));
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        termios::tcsetwinsize(
            &self.master,
            Winsize {
                ws_row,
                ws_col,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    /// Whether `text` has appeared after what was last expected.
    pub fn shows(&mut self, text: &str) -> bool {
        self.read();
        self.shown[self.matched..].contains(text)
    }

    /// Waits until warden has the keyboard. A shell's line editor leaves Ctrl-C to the terminal, and warden does not.
    #[track_caller]
    pub fn expect_raw(&self) {
        until("the terminal is raw", || {
            let modes = termios::tcgetattr(&self.slave).unwrap().local_modes;
            (!modes.contains(termios::LocalModes::ISIG)).then_some(())
        });
    }

    #[track_caller]
    pub fn finish(&mut self) -> Option<i32> {
        until("it exits", || {
            self.read();
            self.child.try_wait().unwrap()
        })
        .code()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen showed: {:?}", self.shown);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
