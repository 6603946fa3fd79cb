//! Finds one field of a JSON value in a single pass, without building a tree.

use std::{borrow::Cow, ops::Range};

/// How deep objects and arrays may nest.
pub(super) const MAX_DEPTH: usize = 1000;

/// The text of a JSON string, given with its quotes.
pub(super) fn unquote(quoted: &[u8]) -> Option<Cow<'_, [u8]>> {
    if quoted.contains(&b'\\') {
        let text: String = serde_json::from_slice(quoted).ok()?;
        return Some(text.into_bytes().into());
    }
    Some(quoted[1..quoted.len() - 1].into())
}

/// For each byte, whether it can be part of a number, or of a word such as `true`.
static IS_IN_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut index = 0;
    while index < table.len() {
        let byte = index as u8;
        table[index] = byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        index += 1;
    }
    table
};

/// Most strings are short, and for those a call of the vector search costs more than it saves. So
/// the first bytes are searched here, eight at a time.
#[inline(always)]
fn find_quote_or_backslash(text: &[u8]) -> Option<usize> {
    const NEAR_WORDS: usize = 4;
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest bit that this sets is the high bit of the first byte that is zero.
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let (words, _) = text.as_chunks::<8>();
    let mut passed = 0;
    for word in words.iter().take(NEAR_WORDS) {
        let word = u64::from_le_bytes(*word);
        let quotes = zero_bytes(word ^ (ONES * u64::from(b'"')));
        let backslashes = zero_bytes(word ^ (ONES * u64::from(b'\\')));
        let found = quotes | backslashes;
        if found != 0 {
            return Some(passed + found.trailing_zeros() as usize / 8);
        }
        passed += 8;
    }
    let rest = &text[passed..];
    let found = if rest.len() < 8 {
        rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))
    } else {
        memchr::memchr2(b'"', b'\\', rest)
    };
    Some(passed + found?)
}

/// Why a field can't be read.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    Missing,
    NoObject,
    Escape,
    Syntax,
    TooDeep,
}

type Scanned<T> = std::result::Result<T, Fault>;

/// It passes the whole value even after it has found the field, since a value that is cut off must
/// be refused, and a later field of the same name counts.
///
/// A token is only a few bytes, so a call would cost as much as passing it. For that reason the
/// methods for tokens are always inlined.
pub(super) struct Scanner<'a> {
    json: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(json: &'a [u8]) -> Self {
        Self { json, at: 0 }
    }

    /// How many bytes have been passed. After a fault, that is where it was found.
    pub(super) fn offset(&self) -> usize {
        self.at
    }

    /// Passes the whole value, and gives the place of the field at `path`, if there is one.
    #[inline]
    pub(super) fn document(&mut self, path: &[u8]) -> Scanned<Option<Range<usize>>> {
        if self.json.starts_with("\u{feff}".as_bytes()) {
            self.at = 3;
        }
        if self.peek() != Some(b'{') {
            return Err(Fault::NoObject);
        }
        let found = self.object(path, 1)?;
        if self.peek().is_some() {
            return Err(Fault::Syntax);
        }
        Ok(found)
    }

    /// Passes the object that starts here. It recurses only along `path`.
    fn object(&mut self, path: &[u8], depth: usize) -> Scanned<Option<Range<usize>>> {
        let mut found = None;
        self.at += 1;
        if self.eat(b'}') {
            return Ok(None);
        }
        loop {
            if self.peek() != Some(b'"') {
                return Err(Fault::Syntax);
            }
            let start = self.at;
            let rest = if self.string()? {
                unquote(&self.json[start..self.at]).and_then(|name| path.strip_prefix(&*name))
            } else {
                let name = &self.json[start + 1..self.at - 1];
                // Most names differ in their first byte, which saves a call to compare them.
                let alike = name.is_empty() || name.first() == path.first();
                if alike { path.strip_prefix(name) } else { None }
            };
            if !self.eat(b':') {
                return Err(Fault::Syntax);
            }
            found = self.member(rest, depth)?.or(found);
            if !self.eat(b',') {
                return self.eat(b'}').then_some(found).ok_or(Fault::Syntax);
            }
        }
    }

    /// Passes the array that starts here. `path` starts with the index of the element to look in.
    fn array(&mut self, path: &[u8], depth: usize) -> Scanned<Option<Range<usize>>> {
        let digits = path.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (index, rest) = path.split_at(digits);
        let wanted: Option<usize> = String::from_utf8_lossy(index).parse().ok();
        let mut found = None;
        self.at += 1;
        if self.eat(b']') {
            return Ok(None);
        }
        let mut index = 0;
        loop {
            let rest = (wanted == Some(index)).then_some(rest);
            found = self.member(rest, depth)?.or(found);
            if !self.eat(b',') {
                return self.eat(b']').then_some(found).ok_or(Fault::Syntax);
            }
            index += 1;
        }
    }

    /// Passes the value of a field or an element. If the path starts with its name or its index,
    /// `rest` is what follows that.
    #[inline(always)]
    fn member(&mut self, rest: Option<&[u8]>, depth: usize) -> Scanned<Option<Range<usize>>> {
        match (rest, self.peek()) {
            (Some([b'.', inner @ ..]), Some(b'{')) if depth < MAX_DEPTH => {
                self.object(inner, depth + 1)
            }
            (Some([b'.', inner @ ..]), Some(b'[')) if depth < MAX_DEPTH => {
                self.array(inner, depth + 1)
            }
            (Some([]), _) => self.value(depth).map(Some),
            _ => self.value(depth).map(|_| None),
        }
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Scanned<Range<usize>> {
        let start = self.at;
        match self.json.get(start) {
            Some(b'"') => drop(self.string()?),
            Some(b'{' | b'[') => self.nested(depth)?,
            _ => {
                let rest = self.json[start..].iter();
                let word = rest.take_while(|byte| IS_IN_WORD[usize::from(**byte)]);
                self.at += word.count();
            }
        }
        if self.at == start {
            return Err(Fault::Syntax);
        }
        Ok(start..self.at)
    }

    /// Passes the object or array that starts here, without looking for the field in it.
    #[inline(never)]
    fn nested(&mut self, outer: usize) -> Scanned<()> {
        let mut depth = outer;
        loop {
            match self.json.get(self.at).ok_or(Fault::Syntax)? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' if depth == MAX_DEPTH => return Err(Fault::TooDeep),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == outer {
                return Ok(());
            }
        }
    }

    /// Passes the string that starts here, and says whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Scanned<bool> {
        let mut escaped = false;
        self.at += 1;
        loop {
            let rest = self.json.get(self.at..).unwrap_or_default();
            let Some(next) = find_quote_or_backslash(rest) else {
                self.at = self.json.len();
                return Err(Fault::Syntax);
            };
            self.at += next + 1;
            if rest[next] == b'"' {
                return Ok(escaped);
            }
            escaped = true;
            self.at += 1;
        }
    }

    /// Passes white space, and gives the byte after it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.json.get(self.at)?;
            // Most values have no white space, and then the first comparison decides.
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    /// Passes `byte` if it is next after any white space, and says whether it was.
    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.json.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }
}
