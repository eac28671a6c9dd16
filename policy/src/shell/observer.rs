//! Whoever is told what shell text would do. The command judge is the only one.

use bstr::BString;
use warden_protocol::Context;

use super::stream::Stream;
use super::world::World;
use crate::Access;

pub trait Observer {
    /// The places and variables of the launch.
    fn context(&self) -> &Context;
    /// Whether a variable of the launcher's is kept from runs. A verdict quotes the expanded command, and goes
    /// to the run, to cards and to the journal.
    fn is_secret(&self, name: &str) -> bool;
    /// How deep the commands nest at this point.
    fn depth(&self) -> usize;
    /// Goes one command deeper, if that is allowed.
    fn descend(&mut self) -> bool;
    /// Comes back from `descend`.
    fn ascend(&mut self);
    /// Accounts for work. Returns false once there has been too much.
    fn spend(&mut self, work: usize) -> bool;
    /// The same for a copy of a command's surroundings.
    fn spend_on_state(&mut self, world: &World, input: &Stream) -> bool;
    /// The text cannot be followed to its end.
    fn give_up(&mut self, reason: String);
    /// A word that may be a glob.
    fn note_wildcards(&mut self, word: &[u8]);
    /// A program is started. Returns what it would print.
    fn command(&mut self, words: &[BString], world: &World, input: &Stream) -> Stream;
    /// The shell runs downloaded text.
    fn download_is_run(&mut self, world: &World);
    /// A file is opened.
    fn touch(&mut self, path: &[u8], access: Access, folder: &[u8]);
    /// What a file holds at this point.
    fn content(&mut self, path: &[u8], folder: &[u8]) -> Stream;
    /// A file gets new content.
    fn store(&mut self, path: &[u8], folder: &[u8], content: &Stream);
    /// A name for a pipe that holds `content`.
    fn pipe_with(&mut self, content: &Stream) -> BString;
}
