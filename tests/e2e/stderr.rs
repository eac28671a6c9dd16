//! A refusal's line where standard error is a socket, as under a systemd unit.

use crate::rig::Rig;

/// Reads a run's errors as journald does, which files each line under its writer's unit. The launcher stands for that unit.
const READER: &str = r#"
import struct, subprocess
ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
script = 'git reset --hard; echo next >&2; read line'
run = subprocess.Popen(['warden', 'run', '--non-interactive', '--', 'sh', '-c', script], stdin=subprocess.PIPE, stderr=theirs)
def is_in_unit(pid):
    while pid not in (0, run.pid):
        pid = int(open(f'/proc/{pid}/stat').read().rsplit(')', 1)[1].split()[1])
    return pid != 0
text = b''
while b'next' not in text:
    text, [(_, _, credentials)], _, _ = ours.recvmsg(4096, 64)
    if b'refused' in text:
        print(is_in_unit(struct.unpack('iii', credentials)[0]), text.decode())
run.communicate(b'\n')
"#;

#[test]
fn the_line_comes_in_order_and_from_within_the_runs_own_unit() {
    for is_system in [false, true] {
        let rig = Rig::offline();
        let _service = is_system.then(|| rig.serve(""));
        rig.python("", READER)
            .exits(0)
            .says("True warden: refused `git reset --hard`");
    }
}
