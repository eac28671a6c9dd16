//! A masked file's placeholder on its way to a host.

use crate::internet::Internet;
use crate::masked_files::{MARK, with_dotenv};

const ALLOWED: &str =
    "[network]\nhttp = [{ host = \"api.example.com\" }, { host = \"other.example.com\" }]\n";

fn call(host: &str) -> String {
    format!(
        ". ./.env; curl -sS -H \"Authorization: Bearer $API_TOKEN\" https://{host}.example.com/echo"
    )
}

#[test]
fn one_card_binds_it_to_one_host_and_the_reply_is_masked() {
    for policy in [ALLOWED, ""] {
        let net = Internet::new(policy);
        with_dotenv(&net);
        let _owner = net.approver();
        let job = net.start_guarded("", &[call("api"), call("api"), call("other")].join("; "));
        let card = net.card().to_string();
        assert!(
            card.contains("API_TOKEN") && card.contains("api.example.com") && !card.contains(MARK),
            "{card}"
        );
        assert!(!net.arrived().contains("GET"));
        net.answer("approve");
        assert!(net.card().to_string().contains("other.example.com"));
        net.answer("deny");
        let output = job.finish().says(" 2 cards").says("unknown key Bearer ");
        assert!(!output.stdout.contains(MARK), "{output:#?}");
        let arrived = net.arrived();
        assert_eq!(
            arrived
                .matches(&format!("api.example.com/echo Bearer tok_{MARK}"))
                .count(),
            2
        );
        assert!(!arrived.contains("other.example.com/"), "{arrived}");
    }
}

#[test]
fn always_binds_it_for_later_runs() {
    let net = Internet::new("");
    with_dotenv(&net);
    net.guarded(&call("api")).says(" 1 card");
    net.answer("approve --always");
    net.guarded(&call("api")).says(" 0 cards");
    assert!(net.arrived().contains(MARK));
    assert!(
        !net.sh("warden audit export; cat ~/.config/warden/policy.toml")
            .ok()
            .contains(MARK)
    );
}

#[test]
fn one_in_a_body_an_address_or_the_clear_is_never_swapped() {
    let net = Internet::new(ALLOWED);
    with_dotenv(&net);
    let script = ". ./.env; /usr/bin/python3 -c 'import urllib.request as web; print(web.urlopen(\"https://api.example.com/stream\", open(\".env\", \"rb\").read()).read())'
        curl -sS https://api.example.com/?key=$API_TOKEN
        curl -sS -H \"Authorization: $API_TOKEN\" http://api.example.com/";
    let shown = net.guarded(script).says(" 0 cards").ok();
    assert!(
        shown.contains("API_TOKEN=") && !shown.contains(MARK),
        "{shown}"
    );
    let arrived = net.arrived();
    assert!(
        arrived.contains("?key=") && !arrived.contains(MARK),
        "{arrived}"
    );
}
