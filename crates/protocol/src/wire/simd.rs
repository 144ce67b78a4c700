//! The byte searches of the JSON scanner, done sixteen bytes at a time.

use wide::u8x16;

/// How many bytes [`quotes_and_backslashes`] looks at: one for each bit of its result.
pub const BLOCK_BYTES: usize = u64::BITS as usize;
const LANE_BYTES: usize = 16;

/// Returns a mask whose bit `n` is set if `bytes[start + n]` is a quote or a backslash.
///
/// Ordinary text has so many escapes that a new search from each to the next would be slower.
#[inline]
pub fn quotes_and_backslashes(bytes: &[u8], start: usize) -> u64 {
    let Some(block) = bytes[start..].first_chunk::<BLOCK_BYTES>() else {
        // Less than a block is left. If the text has a whole block, search its last one and drop
        // the bits before `start`.
        return match bytes.len().checked_sub(BLOCK_BYTES) {
            Some(last) => quotes_and_backslashes(bytes, last).unbounded_shr((start - last) as u32),
            None => quotes_and_backslashes_bytewise(&bytes[start..]),
        };
    };

    let (lanes, _) = block.as_chunks::<LANE_BYTES>();
    let mut mask = 0;
    for lane in lanes.iter().rev() {
        let lane = u8x16::from_array(*lane);
        let found = lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\'));
        mask = (mask << LANE_BYTES) | u64::from(found.to_bitmask());
    }
    mask
}

/// The same as [`quotes_and_backslashes`], for text that is shorter than a block.
#[inline]
fn quotes_and_backslashes_bytewise(bytes: &[u8]) -> u64 {
    let mut mask = 0;
    for byte in bytes.iter().rev() {
        mask = (mask << 1) | u64::from(matches!(byte, b'"' | b'\\'));
    }
    mask
}

/// Whether any byte is below a space. JSON allows no such byte inside a string.
pub fn has_control_bytes(bytes: &[u8]) -> bool {
    let (lanes, rest) = bytes.as_chunks::<LANE_BYTES>();
    let mut smallest = u8x16::splat(u8::MAX);
    for lane in lanes {
        smallest = smallest.min(u8x16::from_array(*lane));
    }

    let mut candidates = smallest.as_array().iter().chain(rest);
    candidates.any(|byte| *byte < b' ')
}
