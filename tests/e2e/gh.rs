//! The real `gh` against a stand-in for its API, with the token behind the proxy.

use crate::internet::Internet;
use crate::masked_files::MARK;
use crate::rig::ROOT;

const READ: &str =
    "gh api graphql -f query='{ repository(owner: \"dev\", name: \"shop\") { id } }'";

fn with_login() -> Internet {
    let net = Internet::new("");
    net.write(
        "../.config/gh/config.yml",
        "version: \"1\"\ngit_protocol: ssh\n",
    );
    net.write(
        "../.config/gh/hosts.yml",
        format!("github.com:\n    user: dev\n    oauth_token: gho_{MARK}\n"),
    );
    net.sh("git remote add origin git@github.com:dev/shop.git")
        .ok();
    net.as_root(&format!("echo {{}} > {ROOT}/net/www/graphql"))
        .ok();
    net
}

#[test]
fn it_reads_about_the_remotes_with_a_token_that_the_run_never_sees() {
    let net = with_login();
    assert!(net.sh("gh auth token").ok().contains(MARK));
    let script =
        format!("gh --version && gh auth token && env && gh api repos/dev/shop/pulls && {READ}");
    assert!(
        !net.guarded(&script)
            .says(" 0 cards, 0 refusals")
            .ok()
            .contains(MARK)
    );
    assert_eq!(net.arrived().matches(MARK).count(), 2);

    net.sh("rm ~/.config/gh/hosts.yml").ok();
    let job = net.start_guarded(
        &format!("GH_TOKEN=ghp_{MARK}"),
        "env; gh api repos/dev/shop",
    );
    assert!(!job.finish().says(" 0 cards").ok().contains(MARK));
    assert!(net.arrived().contains(&format!("ghp_{MARK}")));
}

#[test]
fn other_repositories_and_changes_ask() {
    let net = with_login();
    for script in [
        "gh api repos/dev/private",
        "gh api repos/dev/shop/../private",
        "gh api repos/dev/shop/issues -f title=Hello",
        "gh api -X DELETE repos/dev/shop",
        "gh api graphql -f query='mutation { closeIssue(input: { issueId: 1 }) { clientMutationId } }'",
        &READ.replace("shop", "private"),
    ] {
        assert_ne!(net.guarded(script).says(" 1 card").status, 0, "{script}");
        assert!(!net.arrived().contains("api.github.com/"), "{script}");
        net.answer("approve");
        net.guarded(script).exits(0);
        assert!(net.arrived().contains(MARK), "{script}");
    }
}
