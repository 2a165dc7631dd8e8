//! Takes elements apart into byte planes, and puts them together again.

use crate::format::Width;

macro_rules! for_width {
    ($module:ident, $element:ty) => {
        mod $module {
            const WIDTH: usize = size_of::<$element>();

            pub(super) fn split(elements: &[u8], planes: &mut [u8]) {
                let elements = elements.as_chunks::<WIDTH>().0;
                for (index, plane) in planes.chunks_exact_mut(elements.len()).enumerate() {
                    for (byte, element) in plane.iter_mut().zip(elements) {
                        *byte = (<$element>::from_le_bytes(*element).rotate_left(1) >> (8 * index)) as u8;
                    }
                }
            }

            pub(super) fn join(planes: &[u8], elements: &mut [u8]) {
                let elements = elements.as_chunks_mut::<WIDTH>().0;
                let count = elements.len();
                let planes: [&[u8]; WIDTH] = std::array::from_fn(|index| &planes[index * count..][..count]);
                for (at, element) in elements.iter_mut().enumerate() {
                    let byte = |index: usize| <$element>::from(planes[index][at]) << (8 * index);
                    *element = (0..WIDTH).fold(0, |sum, index| sum | byte(index)).rotate_right(1).to_le_bytes();
                }
            }
        }
    };
}
for_width!(two, u16);
for_width!(four, u32);
for_width!(eight, u64);

/// Both have the same whole number of elements.
pub(crate) fn split(width: Width, elements: &[u8], planes: &mut [u8]) {
    match width {
        _ if elements.is_empty() => {}
        Width::One => planes.copy_from_slice(elements),
        Width::Two => two::split(elements, planes),
        Width::Four => four::split(elements, planes),
        Width::Eight => eight::split(elements, planes),
    }
}

pub(crate) fn join(width: Width, planes: &[u8], elements: &mut [u8]) {
    match width {
        Width::One => elements.copy_from_slice(planes),
        Width::Two => two::join(planes, elements),
        Width::Four => four::join(planes, elements),
        Width::Eight => eight::join(planes, elements),
    }
}
