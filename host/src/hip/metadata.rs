//! A reader of MessagePack, the form in which an AMD code object describes its kernels.

/// The metadata itself goes five deep.
const MAX_DEPTH: u32 = 16;

/// A value, as far as the metadata needs one.
#[derive(Debug, PartialEq)]
pub(super) enum Value<'a> {
    Number(u64),
    Text(&'a [u8]),
    List(Vec<Self>),
    /// Keys and their values, in turn.
    Map(Vec<Self>),
    Other,
}

impl<'a> Value<'a> {
    /// The value at the start of `bytes`, unless it is cut off or malformed.
    pub(super) fn read(mut bytes: &'a [u8]) -> Option<Self> {
        next(&mut bytes, MAX_DEPTH)
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(items) = self else { return None };
        items.chunks_exact(2).find(|pair| pair[0].text() == Some(key)).map(|pair| &pair[1])
    }

    pub(super) fn number(&self) -> Option<u32> {
        if let Self::Number(number) = self { u32::try_from(*number).ok() } else { None }
    }

    pub(super) fn text(&self) -> Option<&'a str> {
        if let Self::Text(text) = self { str::from_utf8(text).ok() } else { None }
    }

    /// The items of the list under `key`: none if there is no such list.
    pub(super) fn list(&self, key: &str) -> &[Self] {
        if let Some(Self::List(items)) = self.get(key) { items } else { &[] }
    }
}

fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Option<&'a [u8]> {
    bytes.split_off(..usize::try_from(count).ok()?)
}

/// A big-endian number of `2^log2` bytes.
fn number(bytes: &mut &[u8], log2: u8) -> Option<u64> {
    Some(take(bytes, 1 << log2)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn next<'a>(bytes: &mut &'a [u8], depth: u32) -> Option<Value<'a>> {
    let (tag, depth) = (*bytes.split_off_first()?, depth.checked_sub(1)?);
    // The tag of a string, a list or a map holds its length, or says how wide that is.
    let length = match tag {
        0x80..=0x9f => u64::from(tag & 0xf),
        0xa0..=0xbf => u64::from(tag & 0x1f),
        0xc4..=0xc6 => number(bytes, tag - 0xc4)?,
        0xd9..=0xdb => number(bytes, tag - 0xd9)?,
        0xdc..=0xdf => number(bytes, 1 + (tag & 1))?,
        0xca | 0xcb => 4 << (tag & 1),
        0xd0..=0xd3 => 1 << (tag & 3),
        _ => 0,
    };
    let mut items = |count| (0..count).map(|_| next(bytes, depth)).collect::<Option<_>>();
    Some(match tag {
        0x00..=0x7f => Value::Number(tag.into()),
        0x80..=0x8f | 0xde | 0xdf => Value::Map(items(2 * length)?),
        0x90..=0x9f | 0xdc | 0xdd => Value::List(items(length)?),
        0xa0..=0xbf | 0xd9..=0xdb => Value::Text(take(bytes, length)?),
        0xcc..=0xcf => Value::Number(number(bytes, tag & 3)?),
        // The tag that is never used, and extensions.
        0xc1 | 0xc7..=0xc9 | 0xd4..=0xd8 => return None,
        _ => take(bytes, length).map(|_| Value::Other)?,
    })
}

#[cfg(test)]
mod tests {
    use super::Value::{self, *};

    #[test]
    fn every_width_is_read_and_what_is_not_needed_is_skipped() {
        let bytes = b"\xde\0\x02\xd9\x01a\xdc\0\x06\x07\xcd\x01\x02\xc3\xff\xd1ab\xcb12345678\
                      \xa1b\xcf\0\0\0\x01\0\0\0\0";
        let value = Value::read(bytes).unwrap();
        assert_eq!(value.list("a"), [Number(7), Number(258), Other, Other, Other, Other]);
        assert_eq!((value.get("b"), value.get("c")), (Some(&Number(1 << 32)), None));
        (0..bytes.len()).for_each(|cut| assert_eq!(Value::read(&bytes[..cut]), None));
    }

    #[test]
    fn a_huge_count_or_depth_is_refused() {
        assert_eq!(Value::read(b"\xdd\xff\xff\xff\xff\0"), None);
        assert_eq!(Value::read(&[0x91; 100_000]), None);
    }
}
