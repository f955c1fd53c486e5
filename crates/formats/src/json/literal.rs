//! Text that is expected again and again, and so is compared a whole word at a time.

/// Up to [`Literal::MAX_BYTES`] bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Literal {
    word: u128,
    /// Which bits of the word count.
    mask: u128,
    len: usize,
}

impl Literal {
    pub(super) const MAX_BYTES: usize = size_of::<u128>();

    /// As much of the start of `text` as fits.
    pub(super) fn new(text: &[u8]) -> Self {
        let (mut block, len) = ([0; Self::MAX_BYTES], text.len().min(Self::MAX_BYTES));
        block[..len].copy_from_slice(&text[..len]);
        Self { word: u128::from_le_bytes(block), mask: u128::MAX.unbounded_shr(128 - 8 * len as u32), len }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn starts(&self, block: &[u8; Self::MAX_BYTES]) -> bool {
        u128::from_le_bytes(*block) & self.mask == self.word
    }
}

/// The `N` bytes from `at` on, if there are as many.
#[inline(always)]
pub(super) fn window<const N: usize>(text: &[u8], at: usize) -> Option<&[u8; N]> {
    text.get(at..at + N)?.first_chunk()
}
