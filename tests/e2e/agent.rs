//! A live run of a stand-in harness, which a test drives step by step.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::rig::{HOME, Job, Output, Rig, until};

pub struct Agent {
    job: Job,
    steps: File,
    answered: usize,
    pub run: String,
}

impl Agent {
    /// `options` are those of `warden run`.
    pub fn start(rig: &Rig, options: &str) -> Self {
        rig.write("../bin/claude", include_str!("../fixtures/agent.py"));
        rig.sh("chmod +x ~/bin/claude; rm -f ~/steps; mkfifo ~/steps")
            .ok();
        let job = rig.start(&format!(
            "PATH=~/bin:$PATH; exec warden run {options} -- claude < ~/steps"
        ));
        let steps = File::options()
            .write(true)
            .open(format!("{HOME}/steps"))
            .unwrap();
        job.expect("\n");
        let said = job.printed(1);
        let run = said.strip_prefix("warden: run ").expect(&said)[..8].to_owned();
        let mut agent = Self {
            job,
            steps,
            answered: 0,
            run,
        };
        agent.python("pass");
        agent
    }

    /// Begins a step, whose end [`Self::result`] waits for.
    pub fn begin(&mut self, step: &str, argument: impl Into<Value>) {
        writeln!(self.steps, "{}", json!([step, argument.into()])).unwrap();
    }

    pub fn has_result(&self) -> bool {
        self.job.printed(0).matches('\n').count() > self.answered
    }

    #[track_caller]
    pub fn result(&mut self) -> Output {
        until("the agent's step ends", || {
            let has_ended = self.job.child.try_wait().unwrap().is_some();
            assert!(self.has_result() || !has_ended, "{}", self.job.printed(1));
            self.has_result().then_some(())
        });
        let result: Value =
            serde_json::from_str(self.job.printed(0).lines().nth(self.answered).unwrap()).unwrap();
        self.answered += 1;
        Output {
            status: result["status"].as_i64().unwrap() as i32,
            stdout: result["stdout"].as_str().unwrap().into(),
            stderr: result["stderr"].as_str().unwrap().into(),
        }
    }

    #[track_caller]
    fn step(&mut self, step: &str, argument: impl Into<Value>) -> Output {
        self.begin(step, argument);
        self.result()
    }

    #[track_caller]
    pub fn prompt(&mut self, text: &str) -> String {
        self.step("prompt", text).ok()
    }

    /// A call of any tool. Only its hook is run, unless it is `Bash`.
    #[track_caller]
    pub fn tool(&mut self, name: &str, input: Value) -> Output {
        self.step("tool", json!([name, input]))
    }

    /// A command, after its hook. What that printed comes first.
    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Output {
        self.tool("Bash", json!({ "command": command }))
    }

    /// A command with no hook.
    #[track_caller]
    pub fn shell(&mut self, command: &str) -> Output {
        self.step("shell", command)
    }

    /// Code in the harness's own process, whose variables last. Gives the variable `result`.
    #[track_caller]
    pub fn python(&mut self, code: &str) -> String {
        self.step("python", code).stdout
    }

    pub fn finish(self) -> Output {
        drop(self.steps);
        self.job.finish()
    }
}
