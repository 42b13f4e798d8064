//! Protobuf, with a limit on the entries of a request.
//!
//! An empty entry takes two bytes to send and up to a hundred times that once decoded, so a request's size
//! does not bound its memory. Its entries are counted first.

use std::marker::PhantomData;
use std::sync::LazyLock;

use bytes::Buf;
use foldhash::HashMap;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost::{Message, Name};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic::Status;
use tonic::codec::{DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use super::pb;

/// Twice what it takes to delete the most policies that a set holds.
const MAX_ENTRIES: usize = 500_000;

/// For each message by its full name, the numbers and types of the fields that are messages.
type Nesting = HashMap<String, Vec<(u32, String)>>;

static NESTING: LazyLock<Nesting> = LazyLock::new(|| {
    let mut nesting = Nesting::default();
    for file in FileDescriptorSet::decode(pb::DESCRIPTORS).expect("the build wrote them").file {
        describe(&format!(".{}", file.package()), &file.message_type, &mut nesting);
    }
    nesting
});

fn describe(scope: &str, messages: &[DescriptorProto], nesting: &mut Nesting) {
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        describe(&name, &message.nested_type, nesting);
        let inner = message.field.iter().filter(|field| field.r#type() == Type::Message);
        nesting.insert(name, inner.map(|it| (it.number().unsigned_abs(), it.type_name().into())).collect());
    }
}

/// Adds the entries at every depth, until they are too many. Decoding reports what is malformed.
fn count(message: &str, mut encoded: &[u8], entries: &mut usize) -> Option<()> {
    let inner = NESTING.get(message)?;
    while !encoded.is_empty() && *entries <= MAX_ENTRIES {
        *entries += 1;
        let (number, wire_type) = decode_key(&mut encoded).ok()?;
        match inner.iter().find(|(known, _)| *known == number && wire_type == WireType::LengthDelimited) {
            Some((_, message)) => {
                let length = prost::decode_length_delimiter(&mut encoded).ok()?;
                count(message, encoded.split_off(..length)?, entries)?;
            }
            None => skip_field(wire_type, number, &mut encoded, DecodeContext::default()).ok()?,
        }
    }
    Some(())
}

pub struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> tonic::codec::Codec for Codec<Sent, Received>
where
    Sent: Message + 'static,
    Received: Message + Name + Default + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent, Received: Message + Name + Default> Decoder for Codec<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        let encoded = buffer.copy_to_bytes(buffer.remaining());
        let mut entries = 0;
        if encoded.len() > 2 * MAX_ENTRIES && Received::NAME.ends_with("Request") {
            count(&format!(".{}", Received::full_name()), &encoded, &mut entries);
        }
        if entries > MAX_ENTRIES {
            let message = format!("the request has more fields and entries than the limit of {MAX_ENTRIES}");
            return Err(Status::resource_exhausted(message));
        }
        Received::decode(&*encoded).map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}
