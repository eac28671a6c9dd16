//! Secrets that are known by their own form: the tokens of well-known services, and private keys.

use super::marks::Marks;
use super::scan::runs;
use super::values;

const PREFIXES: &str = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- glcbt- glsa_ glc_ \
    sk- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp- \
    npm_ pypi- rubygems_ hf_ gsk_ xai- pplx- r8_ AKIA ASIA AIza ya29. GOCSPX- eyJ dop_v1_ doo_v1_ dckr_pat_ \
    hvs. hvb. SG. shpat_ shpss_ sq0atp- sq0csp- lin_api_ ntn_ sbp_ sb_secret_ nfp_ pul- tskey- dp.pt. dp.st. \
    ops_eyJ sntrys_ sntryu_ PMAK- ATATT figd_ pscale_tkn_ pscale_pw_ AGE-SECRET-KEY-";
const MIN_TOKEN: usize = 20;
/// All lines of a key but its last are longer than this.
const MIN_KEY_LINE: usize = 16;

fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.' | '+' | '/')
}

fn is_token(word: &str) -> bool {
    if word.len() < MIN_TOKEN || word.contains('/') {
        return false;
    }
    let Some(prefix) = PREFIXES
        .split_ascii_whitespace()
        .find(|prefix| word.starts_with(prefix))
    else {
        return false;
    };
    let body = &word[prefix.len()..];
    // A host or a file ends so.
    let ending = body.rsplit_once('.').map_or("", |(_, ending)| ending);
    if (1..=7).contains(&ending.len()) && ending.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return false;
    }
    let has_long_piece = body.split(['_', '-', '.']).any(|piece| piece.len() >= 16);
    has_long_piece || values::looks_random(word)
}

/// The start of a well-known service's token that says what kind it is, such as `sk-ant-api03-`.
pub fn token_prefix(word: &str) -> Option<&str> {
    const LONGEST_LABEL: usize = 5;
    let known = PREFIXES
        .split_ascii_whitespace()
        .find(|prefix| word.starts_with(prefix))?;
    let mut length = known.len();
    while known == "sk-"
        && let Some((label, _)) = word[length..].split_once('-')
        && label.len() <= LONGEST_LABEL
        && length < 2 * LONGEST_LABEL
    {
        length += label.len() + 1;
    }
    Some(&word[..length])
}

/// Hides the lines of Base64 that follow each `BEGIN ... PRIVATE KEY` line.
fn mark_private_keys(text: &str, marks: &mut Marks) {
    let mut start = 0;
    for block in text.split("-----BEGIN ") {
        if let Some((label, rest)) = block.split_once("-----")
            && label.contains("PRIVATE KEY")
        {
            let body_start = start + block.len() - rest.len();
            let body = rest.split("-----").next().unwrap_or_default();
            let mut follows_key_line = false;
            for run in runs(body, values::is_base64).filter(|run| !run.is_empty()) {
                let line = &body[run.clone()];
                let has_capital = line.contains(|character: char| character.is_ascii_uppercase());
                let is_long = line.len() >= MIN_KEY_LINE && has_capital && !values::is_path(line);
                let is_last =
                    follows_key_line && line.len() % 4 == 0 && (has_capital || line.ends_with('='));
                if is_long || is_last {
                    marks.hide(text, body_start + run.start..body_start + run.end);
                }
                follows_key_line = is_long;
            }
        }
        start += block.len() + "-----BEGIN ".len();
    }
}

pub fn mark(text: &str, marks: &mut Marks) {
    for run in runs(text, is_token_character) {
        if is_token(&text[run.clone()]) {
            marks.hide(text, run);
        }
    }
    mark_private_keys(text, marks);
}
