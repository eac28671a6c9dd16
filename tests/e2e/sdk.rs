//! The SDKs, installed from the packages that `scripts/sdk` builds.

use crate::rig::Rig;

const PYTHON: &str = "
import asyncio, sys, warden
async def main():
    guard, wait = warden.Warden(program=sys.argv[1], timeout=float(sys.argv[2])), len(sys.argv) > 3
    checks = [guard.check_shell('git reset --hard', wait=wait), guard.check_shell('ls'), guard.check_file_read('~/.ssh/id_ed25519'),
              guard.check_file_write('--help'), guard.check_network('https://example.com/'), guard.check_file_read('a\\0')]
    for verdict in await asyncio.gather(*checks):
        assert verdict.reason and bool(verdict) == verdict.allowed
        print('allow' if verdict.allowed else 'ask' if verdict.requires_approval else 'deny', end=' ')
asyncio.run(main())";
const TYPESCRIPT: &str = "
import { checkFile, checkNetwork, checkShell } from 'warden-sdk';
const [program, seconds, wait] = process.argv.slice(2), options = { program, timeoutMs: seconds * 1000 };
const checks = [checkShell('git reset --hard', { ...options, wait }), checkShell('ls', options), checkFile('~/.ssh/id_ed25519', 'read', options),
  checkFile('--help', 'write', options), checkNetwork('https://example.com/', options), checkFile('a\\0', 'read', options)];
for (const { allowed, requiresApproval, reason } of await Promise.all(checks))
  process.stdout.write(reason && (allowed ? 'allow ' : requiresApproval ? 'ask ' : 'deny '));";

fn behaves(rig: &Rig, client: &str) {
    for prefix in ["", "warden run --"] {
        let before = rig.entries("--event check").len();
        assert_eq!(
            rig.sh(&format!("{prefix} {client} warden 30")).ok(),
            "ask allow deny allow ask deny"
        );
        assert_eq!(rig.entries("--event check").len() - before, 5);
        let (_owner, job) = (
            rig.approver(),
            rig.start(&format!("{prefix} {client} warden 30 wait")),
        );
        rig.answer("approve");
        assert_eq!(job.finish().ok(), "allow allow deny allow ask deny");
    }
    let lie = r#"echo '{"allowed": true, "requiresApproval": false, "reason": "r", "rule": "r"}'; exit 1"#;
    for (name, script) in [
        ("slow", "exec sleep 30"),
        ("mute", ""),
        ("garbled", "echo [1]"),
        ("crashed", lie),
    ] {
        rig.write(name, format!("#!/bin/sh\n{script}\n"));
    }
    for program in ["missing", "slow", "mute", "garbled", "crashed"] {
        assert_eq!(
            rig.sh(&format!("chmod +x *; {client} ./{program} 1")).ok(),
            ["deny"; 6].join(" ")
        );
    }
}

#[test]
fn python() {
    let rig = Rig::new();
    rig.lend("sdk");
    rig.write("client.py", PYTHON);
    rig.sh(
        "/usr/bin/python3 -m pip install --no-index --target . ~/sdk/*.whl && ls warden/py.typed",
    )
    .ok();
    behaves(&rig, "/usr/bin/python3 client.py");
}

#[test]
fn typescript() {
    let rig = Rig::new();
    rig.lend("sdk");
    rig.write("client.mjs", TYPESCRIPT);
    rig.sh("echo {} > package.json; npm install --offline --no-audit ~/sdk/warden-sdk-*.tgz && ls node_modules/*/dist/index.d.ts").ok();
    behaves(&rig, "node client.mjs");
}
