//! Arrays inside a request, as iterators over the frame, and the topic-then-partitions shape that they share.

use super::Reader;
use crate::types::TopicId;
use std::marker::PhantomData;

/// Produce and Fetch both name topics by id from this version on.
pub const TOPIC_IDS_SINCE: i16 = 13;

/// Something that an [`Array`] holds. Reading one consumes at least a byte, so the frame bounds any count.
pub trait Element<'a>: Sized {
    fn read(reader: &mut Reader<'a>, version: i16) -> Option<Self>;
}

/// An array whose elements have all been read once, so iterating cannot fail. Clone it to iterate again.
#[derive(Clone, Debug)]
pub struct Array<'a, T> {
    reader: Reader<'a>,
    left: usize,
    version: i16,
    element: PhantomData<T>,
}

impl<'a, T: Element<'a>> Array<'a, T> {
    pub(super) fn empty() -> Self {
        Self { reader: Reader::new(&[], false), left: 0, version: 0, element: PhantomData }
    }

    #[inline]
    pub(super) fn read(reader: &mut Reader<'a>, version: i16) -> Option<Self> {
        let left = reader.length()??;
        let array = Self { reader: *reader, left, version, element: PhantomData };
        for _ in 0..left {
            T::read(reader, version)?;
        }
        Some(array)
    }
}

impl<'a, T: Element<'a>> Iterator for Array<'a, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.left = self.left.checked_sub(1)?;
        T::read(&mut self.reader, self.version)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<'a, T: Element<'a>> ExactSizeIterator for Array<'a, T> {}

impl Element<'_> for i32 {
    fn read(reader: &mut Reader<'_>, _version: i16) -> Option<Self> {
        reader.i32()
    }
}

/// How a request names a topic. The response must name it the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

#[derive(Clone, Debug)]
pub struct Topic<'a, P> {
    pub topic: TopicRef<'a>,
    pub partitions: Array<'a, P>,
}

impl<'a, P: Element<'a>> Element<'a> for Topic<'a, P> {
    #[inline]
    fn read(reader: &mut Reader<'a>, version: i16) -> Option<Self> {
        let topic = if version >= TOPIC_IDS_SINCE {
            TopicRef::Id(reader.topic_id()?)
        } else {
            TopicRef::Name(reader.string()?)
        };
        let partitions = Array::read(reader, version)?;
        reader.skip_tags()?;
        Some(Self { topic, partitions })
    }
}
