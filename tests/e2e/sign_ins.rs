//! A harness's refresh token stays behind the proxy.

use crate::internet::Internet;

const FILE: &str = "../.claude/.credentials.json";
const SIGNED_IN: &str = r#"{"own": {"accessToken": "old", "refreshToken": "1//real-refresh-0"}, "mcpOAuth": {"docs": {"refreshToken": "of-a-server"}}}"#;

/// It prints all that it gets to see.
const CLIENT: &str = "
import json, time, urllib.parse, urllib.request
file = home + '/.claude/.credentials.json'
def post(body, host='platform.claude.com'):
    try: reply = urllib.request.urlopen(f'https://{host}/v1/oauth/token', body.encode()).read()
    except urllib.error.HTTPError as error: reply = error.read()
    print(reply)
    return json.loads(reply)
def asking(login): return {'grant_type': 'refresh_token', 'refresh_token': login['own']['refreshToken']}
def renew(encode, draft):
    login = json.load(open(file))
    print(login)
    login['own']['refreshToken'] = post(encode(asking(login)))['refresh_token']
    with open(draft, 'w') as out: json.dump(login, out)
    os.replace(draft, file)
    return login
";

#[test]
fn it_is_renewed_and_stored_and_the_run_sees_none() {
    for guard in [
        "",
        "warden run --profile claude --",
        "warden run --isolated --profile claude --",
    ] {
        let net = Internet::new("");
        net.write(FILE, SIGNED_IN);
        let steps = "first = json.load(open(file)); renew(json.dumps, file + '.tmp'); renew(urllib.parse.urlencode, file); post(json.dumps(asking(first)))";
        let output = net
            .python(guard, &format!("{CLIENT}{steps}"))
            .exits(0)
            .says("of-a-server")
            .says("is unknown");
        assert_eq!(
            output.stdout.contains("real-refresh"),
            guard.is_empty(),
            "{output:#?}"
        );
        assert!(
            net.read(FILE).contains("1//real-refresh-2"),
            "{guard}: {}",
            net.read(FILE)
        );
        assert!(
            guard.is_empty() || output.stderr.contains(" 0 cards"),
            "{output:#?}"
        );
    }
}

#[test]
fn no_other_host_gets_it() {
    let net =
        Internet::new("network.http = [{ host = 'api.example.com', requests = ['POST /**'] }]");
    net.write(FILE, SIGNED_IN);
    let steps = "post(json.dumps(asking(json.load(open(file)))), 'api.example.com')";
    net.python(
        "warden run --profile claude --",
        &format!("{CLIENT}{steps}"),
    )
    .exits(0);
    let arrived = net.arrived();
    assert!(
        arrived.contains("RENEW") && !arrived.contains("real-refresh"),
        "{arrived}"
    );
}

#[test]
fn what_another_session_stores_meanwhile_is_used() {
    let net = Internet::new("");
    net.write(FILE, SIGNED_IN);
    let outside = format!(
        "{CLIENT}\nwhile not os.path.exists('read'): time.sleep(.05)\nrenew(json.dumps, file + '.tmp'); open('renewed', 'w')"
    );
    let inside = format!(
        "{CLIENT}\nopen(file).read(); open('read', 'w')\nwhile not os.path.exists('renewed'): time.sleep(.05)\nrenew(json.dumps, file + '.tmp')"
    );
    for (name, code) in [("outside.py", outside), ("inside.py", inside)] {
        net.write(
            name,
            format!("import os\nhome = os.environ['HOME']\n{code}"),
        );
    }
    net.sh("python3 outside.py & warden run --profile claude python3 inside.py && wait")
        .exits(0);
    assert!(net.read(FILE).contains("1//real-refresh-2"));
}
