//! Tells the model what has happened since its last tool call: a late answer, or files that were put back.

use warden_protocol::{Checked, Decision, News};

pub fn joined(news: &[News]) -> String {
    let texts: Vec<_> = news.iter().map(|news| news.text.as_str()).collect();
    texts.join(" ")
}

/// Puts the news into a refusal. Where a harness shows the model nothing else, urgent news refuse one call.
pub fn into_refusal(mut checked: Checked) -> Checked {
    let is_urgent = checked.news.iter().any(|news| news.is_urgent);
    // The call that a late yes was for needs no telling, and must not be held up.
    if checked.decision == Decision::Allow && is_urgent && !checked.is_approved {
        checked.decision = Decision::Deny;
        checked.reason = "this one call, so that you read this first".into();
        checked.rule = "news from the owner".into();
        checked.advice = Some("Make the call again if it is still needed.".into());
    }
    if checked.decision != Decision::Allow && !checked.news.is_empty() {
        let advice = checked.advice.unwrap_or_default();
        checked.advice = Some(format!("{advice} {}", joined(&checked.news)));
    }
    checked
}
