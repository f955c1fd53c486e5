//! Compares and copies the few bytes that most keys and values have, without a call.

use crate::codec::Parts;

/// Two words, which may overlap, cover `N` to `2 * N` bytes.
#[inline(always)]
fn edges<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
    (bytes.len() <= 2 * N).then_some((*bytes.first_chunk()?, *bytes.last_chunk()?))
}

#[inline(always)]
pub(super) fn same(ours: &[u8], theirs: &[u8]) -> bool {
    if ours.len() != theirs.len() {
        return false;
    }
    match ours.len() {
        0 => true,
        8..=16 => edges::<8>(ours) == edges(theirs),
        17..=32 => edges::<16>(ours) == edges(theirs),
        _ => ours == theirs,
    }
}

#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn copy_edges<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        0 => {}
        8..=16 => copy_edges::<8>(to, from),
        17..=32 => copy_edges::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Fills `block` with the parts, end to end.
#[inline(always)]
pub(super) fn write_parts(block: &mut [u8], [key, id, values]: Parts<'_>) {
    let (first, rest) = block.split_at_mut(key.len());
    let (second, third) = rest.split_at_mut(id.len());
    copy(first, key);
    copy(second, id);
    copy(third, values);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_copied_and_compared() {
        for length in 0..40_u8 {
            let (original, mut copied) = (Vec::from_iter(1..=length), vec![0; length.into()]);
            copy(&mut copied, &original);
            assert!(copied == original && same(&copied, &original));
            assert!(!same(&[&original[..], &[0]].concat(), &original));
            for place in 0..copied.len() {
                copied[place] = 0;
                assert!(!same(&copied, &original), "byte {place} of {length}");
                copied[place] = original[place];
            }
        }
    }
}
