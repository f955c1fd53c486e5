//! Finds where the plain text of a JSON string ends, many bytes at a time.

/// The index of the first quote, backslash or control character from `at` on, or the length of `text`.
#[inline(always)]
pub(super) fn special(text: &[u8], mut at: usize) -> usize {
    while let Some(block) = text.get(at..at + 16).and_then(<[u8]>::first_chunk) {
        match specials(block) {
            0 => at += 16,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    match text.last_chunk() {
        _ if at >= text.len() => text.len(),
        // The last block overlaps bytes already passed, whose bits are shifted out.
        Some(block) => text.len().min(at + (specials(block) >> (at + 16 - text.len())).trailing_zeros() as usize),
        None => at + text[at..].iter().take_while(|&&byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count(),
    }
}

/// One bit for each special byte.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
fn specials(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    // SAFETY: the `cfg` guarantees SSE2, and the unaligned load reads exactly the 16 bytes of `block`.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
    }
}

/// One bit for each special byte.
#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
#[inline(always)]
fn specials(block: &[u8; 16]) -> u32 {
    const ONES: u64 = u64::MAX / 255;
    let zeros = |word: u64| !(((word & (ONES * 0x7f)) + ONES * 0x7f) | word) & (ONES * 0x80);
    let bits = |word: u64| {
        let found = zeros(word ^ (ONES * 0x22)) | zeros(word ^ (ONES * 0x5c)) | zeros(word & (ONES * 0xe0));
        // The product gathers the top bit of each byte in the highest byte.
        ((found >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    let words = u128::from_le_bytes(*block);
    bits(words as u64) | bits((words >> 64) as u64) << 8
}
