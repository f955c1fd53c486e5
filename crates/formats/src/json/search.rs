//! Finds where lines end, and where the plain text of a JSON string does, many bytes at a time.

use super::literal::window;

/// Sets `ends` to the offsets after the first `most` newlines of `text`, which is shorter than 4 GB.
pub(super) fn line_ends(text: &[u8], most: usize, ends: &mut Vec<u32>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has just said that it has AVX2.
        return unsafe { line_ends_avx2(text, most, ends) };
    }
    ends.clear();
    ends.extend(memchr::memchr_iter(b'\n', text).take(most).map(|at| at as u32 + 1));
}

/// A search for each line by itself would end in a branch that cannot be predicted.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn line_ends_avx2(text: &[u8], most: usize, ends: &mut Vec<u32>) {
    use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_set1_epi8};
    let (blocks, rest) = text.as_chunks::<64>();
    let (mut count, mut start) = (0, 1_u32);
    ends.resize(most + 64, 0);
    for block in blocks {
        // SAFETY: the two unaligned loads read exactly the 64 bytes of `block`.
        let halves =
            unsafe { [_mm256_loadu_si256(block.as_ptr().cast()), _mm256_loadu_si256(block[32..].as_ptr().cast())] };
        let bits =
            |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(b'\n' as i8))) as u32);
        let mut newlines = bits(halves[0]) | bits(halves[1]) << 32;
        loop {
            // Without a newline this writes a place that is not counted.
            ends[count] = start + newlines.trailing_zeros();
            count += usize::from(newlines != 0);
            newlines &= newlines.wrapping_sub(1);
            if newlines == 0 {
                break;
            }
        }
        if count >= most {
            return ends.truncate(most);
        }
        start += 64;
    }
    ends.truncate(count);
    ends.extend(memchr::memchr_iter(b'\n', rest).take(most - count).map(|at| start + at as u32));
}

/// The index of the first quote, backslash or control character from `at` on, or the length of `text`.
#[inline(always)]
pub(super) fn special(text: &[u8], mut at: usize) -> usize {
    while let Some(block) = window(text, at) {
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
