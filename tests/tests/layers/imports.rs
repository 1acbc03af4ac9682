//! Finding every path in a file that leaves its top-level module, in a `use` or anywhere else.

/// `to` is whatever follows the crate's root in the path.
pub struct Import<'a> {
    pub line: usize,
    pub from: &'a str,
    pub to: &'a str,
}

#[derive(Default)]
pub struct Scan<'a> {
    /// Those that the file declares, so only the crate's root has any.
    pub top_level_modules: Vec<&'a str>,
    pub imports: Vec<Import<'a>>,
}

enum Brace {
    Module,
    /// `a::{`, with the depth that each of its paths starts from.
    Group(Option<usize>),
    Other,
}

/// `module` is the file's own path from the crate's root.
pub fn scan<'a>(module: &[&'a str], text: &'a str) -> Scan<'a> {
    let mut found = Scan::default();
    let mut module = module.to_vec();
    let mut braces = Vec::new();
    // How far below the root the path so far leads, while it is all `crate`, `self` and `super`.
    let mut depth = None;
    let mut before = ["", ""];
    for (line, token) in tokens(text) {
        if before[1] == "mod" && module.is_empty() {
            found.top_level_modules.push(token);
        }
        depth = match token {
            "::" => depth,
            "crate" => Some(0),
            "self" => depth.or(Some(module.len())),
            "super" => depth.unwrap_or(module.len()).checked_sub(1),
            "{" if before[1] == "::" => {
                braces.push(Brace::Group(depth));
                depth
            }
            "{" if before[0] == "mod" => {
                braces.push(Brace::Module);
                module.push(before[1]);
                None
            }
            "{" => {
                braces.push(Brace::Other);
                None
            }
            "}" => {
                if let Brace::Module = braces.pop().expect("braces are balanced") {
                    module.pop();
                }
                None
            }
            "," => match braces.last() {
                Some(Brace::Group(start)) => *start,
                _ => None,
            },
            // The end of `pub(crate)` or `pub(super)`.
            ")" => None,
            to => {
                if let (Some(0), Some(&from)) = (depth, module.first())
                    && from != to
                {
                    found.imports.push(Import { line, from, to });
                }
                None
            }
        };
        before = [before[1], token];
    }
    assert!(braces.is_empty(), "braces are balanced");
    found
}

/// Each token with its line. Comments are left out, and a literal is one token.
fn tokens(mut text: &str) -> Vec<(usize, &str)> {
    let mut tokens = Vec::new();
    let mut line = 1;
    while !text.is_empty() {
        let (token, rest) = text.split_at(token_length(text));
        if !(token.trim().is_empty() || token.starts_with("//") || token.starts_with("/*")) {
            tokens.push((line, token));
        }
        line += token.matches('\n').count();
        text = rest;
    }
    tokens
}

fn token_length(text: &str) -> usize {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let word = text.find(|c| !is_word(c)).unwrap_or(text.len());
    let hashes = text[word..].bytes().take_while(|b| *b == b'#').count();
    if ["r", "br", "cr"].contains(&&text[..word]) && text[word + hashes..].starts_with('"') {
        let (start, end) = (word + hashes + 1, format!("\"{}", "#".repeat(hashes)));
        return start + text[start..].find(&end).expect("a raw string ends") + end.len();
    }
    match text.chars().take(3).collect::<Vec<_>>()[..] {
        ['/', '/', ..] => text.find('\n').unwrap_or(text.len()),
        ['/', '*', ..] => block_comment_length(text),
        // Any other apostrophe starts a lifetime.
        ['"', ..] | ['\'', '\\', _] | ['\'', _, '\''] => quoted_length(text.as_bytes()),
        [':', ':', ..] => 2,
        [first, ..] => word.max(first.len_utf8()),
        [] => 0,
    }
}

fn quoted_length(text: &[u8]) -> usize {
    let mut end = 1;
    while text[end] != text[0] {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    end + 1
}

fn block_comment_length(text: &str) -> usize {
    let mut end = 2;
    while !text[end..].starts_with("*/") {
        end += match &text[end..] {
            nested if nested.starts_with("/*") => block_comment_length(nested),
            rest => rest.chars().next().expect("a comment ends").len_utf8(),
        };
    }
    end + 2
}
