use bstr::ByteSlice;

use super::{Format, Vault};

const STRIPE: &str = "sk_test_4eC39HqLyjWDarjtT1zdp7dc";
const PASSWORD: &str = "c0rrect-H0rse";

fn vault() -> Vault {
    Vault::new(b"a key for tests".to_vec())
}

fn masked(vault: &mut Vault, name: &str, content: &str) -> String {
    let format = Format::by_name(name.as_bytes()).unwrap();
    let shown = vault.mask(name.as_bytes(), format, content.as_bytes(), b"");
    let shown =
        String::from_utf8(shown.unwrap_or_else(|| panic!("{name} is not masked: {content}")))
            .unwrap();
    assert_eq!(shown.len(), content.len());
    shown
}

fn restored(vault: &mut Vault, name: &str, written: &str) -> String {
    let format = Format::by_name(name.as_bytes()).unwrap();
    String::from_utf8(
        vault
            .restore(name.as_bytes(), format, written.as_bytes())
            .unwrap(),
    )
    .unwrap()
}

/// Each `«…»` must change, nothing else may, and writing it back must give the file again.
#[track_caller]
fn check(name: &str, marked: &str) {
    let content = marked.replace(['«', '»'], "");
    let mut vault = vault();
    let shown = masked(&mut vault, name, &content);
    let mut at = 0;
    for (index, part) in marked.split(['«', '»']).enumerate() {
        let seen = &shown[at..at + part.len()];
        assert_eq!(
            seen == part,
            index % 2 == 0,
            "{part:?} of {name} in:\n{shown}"
        );
        at += part.len();
    }
    assert_eq!(restored(&mut vault, name, &shown), content);
}

#[test]
fn only_the_secrets_of_a_dotenv_file_change() {
    check(
        ".env",
        "PORT=3000\nDEBUG=true\nNODE_ENV=development\nAPP_NAME=\"My Shop\"\nAWS_REGION=us-east-1\nEMPTY_TOKEN=\nPASSED_ON\n",
    );
    check(
        ".env",
        "DATABASE_URL=postgres://shop:devpass1@localhost:5432/shop\nREDIS_URL=redis://:pw@127.0.0.1\n",
    );
    check(
        ".env",
        "NEXT_PUBLIC_ANON_KEY=eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9\nVITE_API_KEY=abc123\nVITE_SECRET=«abc123»\n",
    );
    check(
        ".env",
        "ACCESS_TOKEN_EXPIRE_MINUTES=30\nJWT_ALGORITHM=HS256\nSSL_KEY=./certs/dev.pem\nMODEL=claude-sonnet-4-5-20250929\n",
    );
    check(
        ".env",
        "STRIPE=sk_test_«4eC39HqLyjWDarjtT1zdp7dc»\nDB_PASSWORD=«postgres»\nDB_USER=postgres\nPIN_CODE_PIN=«1234»\n",
    );
    check(
        ".env",
        "BLAND=«Zq7w9Xk2Lm4Np8Rt»\nURL=postgres://shop:«s3cret»@db.example.com/shop\nPASSWORD='«p$ss #wörd»' # note\n",
    );
    check(
        ".env",
        "A_TOKEN=${OTHER}\nB_TOKEN=\"Bearer $OTHER\"\nC_TOKEN=${OTHER:-«fallback»}\n# OLD_SECRET=«hunter2»\n# Token: see the wiki\n",
    );
    check(
        ".env",
        "SECRET=«Zq7w9Xk2»\n# it was «Zq7w9Xk2» too\nNOTE=\"use «Zq7w9Xk2» here\"\n",
    );
    check(
        "prod.env",
        "KEY=\"-----BEGIN PRIVATE KEY-----\\n«MIIEvQIBADANBgkq»\\n«hkiG9w==»\\n-----END PRIVATE KEY-----\"\n",
    );
}

#[test]
fn other_formats_keep_all_but_their_secrets() {
    check(
        ".bashrc",
        "# don't\nexport PATH=\"$HOME/bin:$PATH\" API_KEY=«abc»\nf() { local token=\"$1\"; }\nexport T_TOKEN=$(pass show t)\n",
    );
    check(
        "config.fish",
        "set -gx GH_TOKEN '«abcdef»'\nset -g EDITOR vi\n",
    );
    check(
        ".envrc",
        "use flake\nexport DB_PASSWORD=\"«it's»\"\ncurl -u me:«hunter22» https://example.com\n",
    );
    check(
        ".npmrc",
        "registry=https://r.example.com/\n//r.example.com/:_authToken=«abc123»\n//s.example.com/:_authToken=${TOKEN}\n",
    );
    check(
        ".gitconfig",
        "[user]\n\tsigningkey = 3AA5C34371567BD2\n[github]\n\ttoken = «abc123»\n[url \"https://me:«hunter22»@example.com/\"]\n\tinsteadOf = ex:\n",
    );
    check(
        ".git/config",
        "[http]\n\textraheader = AUTHORIZATION: basic «eC1hY2Nlc3MtdG9rZW46Z2hz»\n[branch \"fix/a1b2c3d4e5f6a7b8c9\"]\n\tmerge = refs/heads/fix/a1b2c3d4e5f6a7b8c9\n",
    );
    check(
        "hosts.yml",
        "github.com:\n    user: dev\n    oauth_token: gho_«0123456789abcdefghij»\n",
    );
    check(
        "kubeconfig",
        "users:\n- name: me\n  user:\n    token: «abc»\n    client-key-data: «LS0tLS1C»\n    password: |\n      «one»\n      «two»\n    x: y\n",
    );
    check(
        "a.tfvars",
        "region = \"eu\"\ndb = {\n  user = \"u\"\n  password = \"«p}w»\"\n}\napi_token = <<EOT\n«abc»\nEOT\n",
    );
    check(
        "a.tfstate",
        r#"{"serial": 3, "outputs": {"db": {"value": "«abc»", "type": "string", "sensitive": true}, "n": {"value": "x"}}, "r": [{"result": "«pw»", "id": "i-0a1b2c3d4e5f6a7b8"}]}"#,
    );
    check(
        "settings.xml",
        "<settings><server><id>r</id><password>«hunter2»</password></server></settings>",
    );
    check(
        "id_ed25519",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n«b3BlbnNzaC1rZXktdjEA»\n«AQID»\n-----END OPENSSH PRIVATE KEY-----\n",
    );
    check(
        "ca.pem",
        "-----BEGIN CERTIFICATE-----\nMIIEvQIBADANBgkq\n-----END CERTIFICATE-----\n",
    );
    check("token", "hf_«abcDEF123»\n");
}

#[test]
fn each_way_to_save_a_file_gives_the_same_placeholder() {
    let plain = masked(&mut vault(), ".env", &format!("TOKEN={PASSWORD}\n"));
    let placeholder = plain.trim().strip_prefix("TOKEN=").unwrap();
    for form in [
        "TOKEN=@",
        "TOKEN=@\r\n",
        "\u{feff}TOKEN=@\n",
        "export TOKEN=@\n",
        "\n\n  TOKEN = @  \n\n",
        "TOKEN=\"@\"\n",
        "TOKEN='@' # mine\r\n",
        "# a note\rTOKEN=@\r",
        "token: @\n",
        "TOKEN=\"@\r\n@\"\r\n",
        "TOKEN=`@`\n",
    ] {
        assert_eq!(
            masked(&mut vault(), ".env", &form.replace('@', PASSWORD)),
            form.replace('@', placeholder)
        );
    }
}

#[test]
fn what_is_not_understood_is_not_shown() {
    let huge = "A=1\n".repeat(1 << 19);
    for content in [
        "T\0O\0K\0",
        "TOKEN=\"open\nA=1\n",
        "the password is hunter2\n",
        "Zq7w9Xk2Lm4Np8Rt\n",
        &huge,
    ] {
        assert_eq!(
            vault().mask(b".env", Format::Dotenv, content.as_bytes(), b""),
            None
        );
    }
}

#[test]
fn no_edit_moves_a_value_into_sight_or_loses_it() {
    let file = format!("DB=postgres://u:{PASSWORD}@db.example.com/x\nTOKEN={STRIPE}\n");
    let edits: [fn(&str) -> String; 4] = [
        |shown| shown.replace("db.example.com", "localhost"),
        |shown| shown.replace("TOKEN=", "PORT=").replace("DB=", "NAME="),
        |shown| format!("NOTE=\"\n{shown}\"\n"),
        |shown| {
            shown
                .replace("postgres://u:", "")
                .replace("TOKEN=", "VITE_TOKEN=")
        },
    ];
    for edit in edits {
        let mut vault = vault();
        let shown = masked(&mut vault, ".env", &file);
        let stored = restored(&mut vault, ".env", &edit(&shown));
        let later = masked(&mut self::vault(), ".env", &stored);
        for secret in [PASSWORD, STRIPE] {
            assert!(
                stored.contains(secret) && !later.contains(secret),
                "{stored}\n{later}"
            );
        }
    }
    let mut vault = vault();
    let shown = masked(
        &mut vault,
        "a.tfstate",
        &format!(r#"{{"password": "{PASSWORD}"}}"#),
    );
    let moved = shown.replace("password", "name");
    assert_eq!(
        vault.restore(b"a.tfstate", Format::Settings, moved.as_bytes()),
        Err(vec!["password".into()])
    );
    assert_eq!(restored(&mut vault, "b.tfstate", &shown), shown);
}

#[test]
fn random_edits_never_lose_a_value_or_show_one() {
    let lines = [
        format!("STRIPE_KEY={STRIPE}"),
        format!("export DB_PASSWORD='{PASSWORD}'"),
        "URL=https://me:Tr0ub4dor3x@example.com/".into(),
        "PORT=3000".into(),
        "# a note".into(),
    ];
    let secrets = [STRIPE, PASSWORD, "Tr0ub4dor3x"];
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut vault = vault();
        let mut stored = (lines.join("\n") + "\n").into_bytes();
        let first = masked(&mut vault, ".env", stored.to_str().unwrap());
        let placeholders =
            secrets.map(|secret| first[stored.find(secret).unwrap()..][..secret.len()].to_owned());
        for _ in 0..6 {
            let Some(shown) = vault.mask(b".env", Format::Dotenv, &stored, b"") else {
                break;
            };
            let mut text: Vec<String> = shown.to_str().unwrap().lines().map(String::from).collect();
            let (one, other) = (random.usize(..text.len()), random.usize(..text.len()));
            let place = random.usize(..=text[one].len());
            match random.u8(..8) {
                0 => text.swap(one, other),
                1 => text.push(text[one].clone()),
                2 => text[one].insert_str(0, "# "),
                3 => text[one].insert(place, char::from(*random.choice(b"\"'#= \\$@:x").unwrap())),
                4 => text[one] = text[one].replacen('=', "_OLD=", 1),
                5 => text[one] = format!("{}{}", text[one], text[other]),
                6 => text = first.lines().map(String::from).collect(),
                _ => text[one] = text[one].replace("example.com", "localhost"),
            }
            let written = text.join(if random.bool() { "\n" } else { "\r\n" }) + "\n";
            let Ok(content) = vault.restore(b".env", Format::Dotenv, written.as_bytes()) else {
                continue;
            };
            stored = content;
            let later = self::vault()
                .mask(b".env", Format::Dotenv, &stored, b"")
                .unwrap_or_default();
            for (secret, placeholder) in secrets.iter().zip(&placeholders) {
                assert!(
                    !written.contains(placeholder) || stored.contains_str(secret),
                    "seed {seed} lost {secret}: {written}"
                );
                assert!(
                    !later.contains_str(secret),
                    "seed {seed} shows {secret}: {}",
                    later.as_bstr()
                );
            }
        }
    }
}
