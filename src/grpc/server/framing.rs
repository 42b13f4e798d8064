//! Reads the size of each gRPC message off a body as it passes, before the message is buffered.

/// A compression flag, then the length as a big-endian `u32`.
const PREFIX_BYTES: usize = 5;

#[derive(Default)]
pub struct Framing {
    prefix: [u8; PREFIX_BYTES],
    prefix_seen: usize,
    left_of_message: usize,
}

impl Framing {
    /// The size of the largest message that `chunk` announces, if it announces any.
    pub fn largest_announced(&mut self, mut chunk: &[u8]) -> Option<usize> {
        let mut largest = None;
        loop {
            let skipped = self.left_of_message.min(chunk.len());
            self.left_of_message -= skipped;
            let Some((&byte, rest)) = chunk[skipped..].split_first() else { return largest };
            chunk = rest;
            self.prefix[self.prefix_seen] = byte;
            self.prefix_seen += 1;
            if self.prefix_seen == PREFIX_BYTES {
                let [_, length @ ..] = self.prefix;
                self.prefix_seen = 0;
                self.left_of_message = u32::from_be_bytes(length) as usize;
                largest = largest.max(Some(self.left_of_message));
            }
        }
    }

    pub fn is_within_message(&self) -> bool {
        self.left_of_message > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_largest_message_however_the_body_is_cut() {
        let message = |size: u32| [&[0][..], &size.to_be_bytes(), &vec![0xff; size as usize]].concat();
        let body = [message(3), message(0), message(300), message(7)].concat();
        for chunk_size in 1..=body.len() {
            let mut framing = Framing::default();
            let largest = body.chunks(chunk_size).filter_map(|chunk| framing.largest_announced(chunk)).max();
            assert_eq!(largest, Some(300), "in chunks of {chunk_size}");
        }
    }
}
