//! Finds the names of the tensors in the pickle of a PyTorch checkpoint.
//!
//! It follows the opcodes that build containers, and calls nothing. The work and the memory go with the pickle's length.

use std::collections::HashMap;

use crate::{format::Width, tensor_name::TensorName};

const MAX_STEPS: usize = 2_000_000;

/// The bytes of one or more tensors, which the zip file has as `data/KEY`.
pub(crate) struct Storage<'a> {
    /// That of the first tensor that uses it.
    pub(crate) name: TensorName,
    pub(crate) key: &'a [u8],
    pub(crate) width: Option<Width>,
}

/// An index among the machine's values.
type Id = u32;

enum Value<'a> {
    /// A string, or the last name of a class or function.
    Text(&'a [u8]),
    /// As it was written.
    Number(&'a [u8]),
    Storage {
        class: Id,
        key: Id,
    },
    /// A container, or the result of a call. What has no key has its container's own name.
    Parent(Vec<(Key, Id)>),
}

#[derive(Clone, Copy)]
enum Key {
    None,
    Position,
    Value(Id),
}

#[derive(Default)]
struct Machine<'a> {
    code: &'a [u8],
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.code.split_off(..len)
    }

    fn number(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes whose length comes first, in so many bytes.
    fn counted(&mut self, len: usize) -> Option<&'a [u8]> {
        let len = self.number(len)?;
        self.take(len)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        self.take(self.code.iter().position(|byte| *byte == b'\n')? + 1)?.strip_suffix(b"\n")
    }

    fn push(&mut self, value: Value<'a>) {
        self.stack.push(self.values.len() as Id);
        self.values.push(value);
    }

    /// The last `count` on the stack, or without a count, all since the last mark.
    fn pop(&mut self, count: Option<usize>) -> Option<Vec<Id>> {
        let start = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count))?;
        (start <= self.stack.len()).then(|| self.stack.split_off(start))
    }

    fn add_to_top(&mut self, children: impl Iterator<Item = (Key, Id)>) -> Option<()> {
        if let Value::Parent(own) = &mut self.values[*self.stack.last()? as usize] {
            own.extend(children);
        }
        Some(())
    }

    fn append(&mut self, count: Option<usize>) -> Option<()> {
        let items = self.pop(count)?;
        self.add_to_top(items.into_iter().map(|item| (Key::Position, item)))
    }

    fn set_items(&mut self, count: Option<usize>) -> Option<()> {
        let items = self.pop(count)?;
        self.add_to_top(items.as_chunks().0.iter().map(|[key, value]| (Key::Value(*key), *value)))
    }

    /// Its first item has the tuple's own name, so that a tensor is named alike however many calls wrap it.
    fn tuple(&mut self, count: Option<usize>) -> Option<()> {
        let keys = [Key::None].into_iter().chain(std::iter::repeat(Key::Position));
        let items = keys.zip(self.pop(count)?).collect();
        self.push(Value::Parent(items));
        Some(())
    }

    fn remember(&mut self, index: usize) -> Option<()> {
        self.memo.insert(index, *self.stack.last()?);
        Some(())
    }

    fn recall(&mut self, index: usize) -> Option<()> {
        self.stack.push(*self.memo.get(&index)?);
        Some(())
    }

    /// Its id is the tuple `("storage", class, key, device, length)`.
    fn persistent(&mut self) -> Option<Value<'a>> {
        let Value::Parent(id) = &self.values[self.stack.pop()? as usize] else { return None };
        Some(Value::Storage { class: id.get(1)?.1, key: id.get(2)?.1 })
    }

    /// `None` for an opcode that `torch.save` does not write.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let value = match opcode {
            // PROTO and FRAME
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'q' => return self.number(1).and_then(|index| self.remember(index)),
            b'r' => return self.number(4).and_then(|index| self.remember(index)),
            0x94 => return self.remember(self.memo.len()),
            b'h' => return self.number(1).and_then(|index| self.recall(index)),
            b'j' => return self.number(4).and_then(|index| self.recall(index)),
            // APPEND and BUILD, then APPENDS and ADDITEMS
            b'a' | b'b' => return self.append(Some(1)),
            b'e' | 0x90 => return self.append(None),
            b's' => return self.set_items(Some(2)),
            b'u' => return self.set_items(None),
            b't' | 0x91 => return self.tuple(None),
            0x85..=0x87 => return self.tuple(Some(usize::from(opcode - 0x84))),
            // Empty containers, then NONE, NEWTRUE and NEWFALSE
            b'}' | b']' | b')' | 0x8f => Value::Parent(Vec::new()),
            b'N' | 0x88 | 0x89 => Value::Number(&[]),
            b'K' => Value::Number(self.take(1)?),
            b'M' => Value::Number(self.take(2)?),
            b'J' => Value::Number(self.take(4)?),
            b'G' => Value::Number(self.take(8)?),
            0x8a => Value::Number(self.counted(1)?),
            0x8c | b'U' | b'C' => Value::Text(self.counted(1)?),
            b'X' | b'T' | b'B' => Value::Text(self.counted(4)?),
            // GLOBAL and STACK_GLOBAL
            b'c' => Value::Text(self.line().and_then(|_| self.line())?),
            0x93 => return self.pop(Some(2)).map(|names| self.stack.push(names[1])),
            // REDUCE and NEWOBJ
            b'R' | 0x81 => Value::Parent(vec![(Key::None, self.pop(Some(2))?[1])]),
            b'Q' => self.persistent()?,
            _ => return None,
        };
        self.push(value);
        Some(())
    }

    /// Only so much of it, since one long string may be the key of many items.
    fn text(&self, id: Id) -> &'a [u8] {
        match self.values[id as usize] {
            Value::Text(text) | Value::Number(text) => &text[..text.len().min(256)],
            _ => &[],
        }
    }

    /// Each value is visited once, so neither sharing nor a cycle multiplies the work.
    fn storages(mut self, root: Id) -> Vec<Storage<'a>> {
        let (mut waiting, mut found) = (vec![(TensorName::default(), root)], Vec::new());
        while let Some((name, id)) = waiting.pop() {
            match &mut self.values[id as usize] {
                &mut Value::Storage { class, key } => {
                    found.push(Storage { name, key: self.text(key), width: width(self.text(class)) })
                }
                Value::Parent(children) => {
                    for (position, (key, child)) in std::mem::take(children).into_iter().enumerate().rev() {
                        let name = match key {
                            Key::None => name,
                            Key::Position => name.child(position),
                            Key::Value(key) => name.child(self.text(key)),
                        };
                        waiting.push((name, child));
                    }
                }
                Value::Text(_) | Value::Number(_) => {}
            }
        }
        found
    }
}

fn width(class: &[u8]) -> Option<Width> {
    Some(match class.strip_suffix(b"Storage")? {
        b"BFloat16" | b"Half" | b"Short" => Width::Two,
        b"Float" | b"Int" => Width::Four,
        b"Double" | b"Long" => Width::Eight,
        b"Byte" | b"Char" | b"Bool" => Width::One,
        _ => return None,
    })
}

pub(crate) fn storages(code: &[u8]) -> Option<Vec<Storage<'_>>> {
    let mut machine = Machine { code, ..Machine::default() };
    for _ in 0..MAX_STEPS {
        match machine.take(1)?[0] {
            b'.' => return machine.stack.pop().map(|root| machine.storages(root)),
            opcode => machine.step(opcode)?,
        }
    }
    None
}
