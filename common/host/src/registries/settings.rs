//! Reads the text of toolchains' settings files.

use std::collections::BTreeMap;

const COMMENT_MARKS: [char; 2] = ['#', ';'];
const PIP_KEYS: [&str; 3] = ["index-url", "extra-index-url", "find-links"];

/// The URLs in one setting. It may list several, and put a prefix such as `sparse+` or `name=` before each.
pub fn urls(value: &str) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | '|' | '\'' | '"');
    let mut urls = Vec::new();
    for word in value.split(is_separator) {
        let starts = [word.find("http://"), word.find("https://")];
        if let Some(start) = starts.into_iter().flatten().min() {
            urls.push(word[start..].to_owned());
        }
    }
    urls
}

/// The values of the lines `@scope:registry=URL` in an `.npmrc`.
pub fn npm_scope_registries(text: &str) -> Vec<String> {
    let mut values = Vec::new();
    for line in text.lines() {
        let setting = line.split(COMMENT_MARKS).next().unwrap_or_default();
        if let Some((key, value)) = setting.split_once('=')
            && key.trim_end().ends_with(":registry")
        {
            values.push(value.to_owned());
        }
    }
    values
}

/// The strings under any of `keys`, at any depth of a TOML document. One that its tool could not read has none.
pub fn toml_values(text: &str, keys: &[&str]) -> Vec<String> {
    fn collect(key: &str, value: &toml::Value, keys: &[&str], found: &mut Vec<String>) {
        match value {
            toml::Value::String(text) if keys.contains(&key) => found.push(text.clone()),
            toml::Value::Array(items) => {
                for item in items {
                    collect(key, item, keys, found);
                }
            }
            toml::Value::Table(table) => {
                for (key, value) in table {
                    collect(key, value, keys, found);
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    if let Ok(document) = text.parse::<toml::Table>() {
        collect("", &document.into(), keys, &mut found);
    }
    found
}

/// The settings of several `pip.conf` files, by section and key.
#[derive(Default)]
pub struct PipSettings(BTreeMap<(String, String), String>);

impl PipSettings {
    /// Adds a file, whose settings override the earlier ones. A value goes on over the lines that are indented further than its key.
    pub fn load(&mut self, text: &str) {
        let mut section = "";
        // The last key, and its indentation.
        let mut open = None;
        for line in text.lines() {
            let content = line.trim();
            if content.is_empty() || content.starts_with(COMMENT_MARKS) {
                continue;
            }
            let indentation = line.len() - line.trim_start().len();
            if let Some((key, key_indentation)) = &open
                && indentation > *key_indentation
                && let Some(value) = self.0.get_mut(key)
            {
                value.push('\n');
                value.push_str(content);
            } else if let Some(header) = content.strip_prefix('[') {
                section = header.split(']').next().unwrap_or_default();
                open = None;
            } else if let Some((name, value)) = content.split_once(['=', ':']) {
                let name = name.trim().trim_start_matches("--");
                let key = (section.to_owned(), name.to_lowercase().replace('_', "-"));
                self.0.insert(key.clone(), value.to_owned());
                open = Some((key, indentation));
            }
        }
    }

    /// The values that say where packages come from.
    pub fn into_indexes(self) -> impl Iterator<Item = String> {
        self.0
            .into_iter()
            .filter(|((_, key), _)| PIP_KEYS.contains(&key.as_str()))
            .map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_urls(values: impl IntoIterator<Item = String>) -> Vec<String> {
        values.into_iter().flat_map(|value| urls(&value)).collect()
    }

    #[test]
    fn a_setting_may_list_several_urls() {
        assert_eq!(
            urls("https://a/,direct|sparse+https://b/ own=http://c/?from=https://d"),
            ["https://a/", "https://b/", "http://c/?from=https://d"]
        );
    }

    #[test]
    fn npms_scopes_count_and_its_comments_do_not() {
        let text = "@a:registry=https://a/\r\n; @b:registry=https://b/\r\n\
            @c:registry = \"https://c/\" # was https://d/\r\nproxy=http://e/";
        assert_eq!(
            all_urls(npm_scope_registries(text)),
            ["https://a/", "https://c/"]
        );
    }

    #[test]
    fn toml_is_read_in_any_spelling() {
        let text = "extra = [\r\n 'https://a/', # https://b/\r\n]\r\nproxy = 'https://c/'\r\n\
            inline = { url = 'https://d/' }\r\n[[list]]\r\nurl = 'https://e/'";
        assert_eq!(
            toml_values(text, &["extra", "url"]),
            ["https://a/", "https://d/", "https://e/"]
        );
        assert!(toml_values("url = 'https://a/", &["url"]).is_empty());
    }

    #[test]
    fn a_later_pip_file_overrides_an_earlier_one() {
        let mut settings = PipSettings::default();
        settings.load("[global]\nindex-url = https://old/\nproxy = http://proxy/\n");
        settings.load(
            "[global]\r\n  Index_URL: https://new/\r\n  extra-index-url =\r\n\thttps://ignored/\r\n\
             [install]\r\nfind-links =\r\n  https://a/\r\n  # https://b/\r\n  https://c/\r\n",
        );
        assert_eq!(
            all_urls(settings.into_indexes()),
            ["https://new/", "https://a/", "https://c/"]
        );
    }
}
