//! The judge, as the shell reader sees it.

use bstr::{BString, ByteSlice};
use warden_protocol::Context;

use super::judge::Judge;
use crate::Access;
use crate::shell::{Observer, Stream, World};

impl Observer for Judge<'_> {
    fn context(&self) -> &Context {
        self.policy.context()
    }

    fn is_secret(&self, name: &str) -> bool {
        let policy = self.policy;
        let variables = &policy.context().variables;
        let Some(value) = variables.get(name) else {
            return false;
        };
        let mut bound = policy
            .credentials()
            .filter_map(|credential| variables.get(credential.env.as_ref()?));
        policy.withholds(name, &value.to_str_lossy())
            || bound.any(|secret| !secret.is_empty() && value.contains_str(secret))
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn descend(&mut self) -> bool {
        Judge::descend(self)
    }

    fn ascend(&mut self) {
        self.depth -= 1;
    }

    fn spend(&mut self, work: usize) -> bool {
        Judge::spend(self, work)
    }

    fn spend_on_state(&mut self, world: &World, input: &Stream) -> bool {
        Judge::spend_on_state(self, world, input)
    }

    fn give_up(&mut self, reason: String) {
        Judge::give_up(self, reason)
    }

    fn note_wildcards(&mut self, word: &[u8]) {
        self.wildcards.note(word);
    }

    fn command(&mut self, words: &[BString], world: &World, input: &Stream) -> Stream {
        Judge::command(self, words, world, input)
    }

    fn download_is_run(&mut self, world: &World) {
        Judge::download_is_run(self, world)
    }

    fn touch(&mut self, path: &[u8], access: Access, folder: &[u8]) {
        Judge::touch(self, path, access, folder)
    }

    fn content(&mut self, path: &[u8], folder: &[u8]) -> Stream {
        Judge::content(self, path, folder)
    }

    fn store(&mut self, path: &[u8], folder: &[u8], content: &Stream) {
        Judge::store(self, path, folder, content)
    }

    fn pipe_with(&mut self, content: &Stream) -> BString {
        Judge::pipe_with(self, content)
    }
}
