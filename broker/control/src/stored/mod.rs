//! Conversion to and from the stored format.
//!
//! A type of this crate converts itself, next to its private fields. `foreign.rs` converts those of other crates. The
//! macros name every field, so a field that is added or renamed does not compile until it is given a stored form.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use ipnet::IpNet;
use spanlease_model::{EndpointRef, Name, Rate, RootedPath, Time, pin::Pin};
pub(crate) use spanlease_record_format as format;
use uuid::Uuid;

mod foreign;

pub(crate) trait Stored {
    type Form;

    fn store(&self) -> Self::Form;
    fn restore(form: Self::Form) -> Self;
}

/// A part of a task that is stored as some of the fields of its one status object.
pub(crate) trait StoredInStatus {
    fn store_in(&self, status: &mut format::Status);
    fn take_from(status: &mut format::Status) -> Self;
}

/// Converts a struct field by field. Those after the semicolon have another name in the stored form.
macro_rules! stored_struct {
    ($type:ty as $form:ident { $($field:ident),* $(; $($own:ident as $stored:ident),*)? }) => {
        impl $crate::stored::Stored for $type {
            type Form = $crate::stored::format::$form;

            fn store(&self) -> Self::Form {
                use $crate::stored::Stored;
                Self::Form { $($field: Stored::store(&self.$field),)* $($($stored: Stored::store(&self.$own),)*)? }
            }

            fn restore(form: Self::Form) -> Self {
                use $crate::stored::Stored;
                Self { $($field: Stored::restore(form.$field),)* $($($own: Stored::restore(form.$stored),)*)? }
            }
        }
    };
}

/// The same for [`StoredInStatus`].
macro_rules! stored_in_status {
    ($type:ty { $($field:ident),* $(; $($own:ident as $stored:ident),*)? }) => {
        impl $crate::stored::StoredInStatus for $type {
            fn store_in(&self, status: &mut $crate::stored::format::Status) {
                use $crate::stored::Stored;
                $(status.$field = Stored::store(&self.$field);)*
                $($(status.$stored = Stored::store(&self.$own);)*)?
            }

            fn take_from(status: &mut $crate::stored::format::Status) -> Self {
                use {std::mem::take, $crate::stored::Stored};
                Self {
                    $($field: Stored::restore(take(&mut status.$field)),)*
                    $($($own: Stored::restore(take(&mut status.$stored)),)*)?
                }
            }
        }
    };
}

/// Converts an enum variant by variant.
macro_rules! stored_enum {
    ($type:ty as $form:ident { $($variant:ident $(($inner:ident))? $({ $($field:ident),* })?),* $(,)? }) => {
        impl $crate::stored::Stored for $type {
            type Form = $crate::stored::format::$form;

            fn store(&self) -> Self::Form {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? =>
                        Self::Form::$variant $(($inner.store()))? $({ $($field: $field.store()),* })?,
                )*}
            }

            fn restore(form: Self::Form) -> Self {
                match form {$(
                    Self::Form::$variant $(($inner))? $({ $($field),* })? => Self::$variant
                        $(($crate::stored::Stored::restore($inner)))?
                        $({ $($field: $crate::stored::Stored::restore($field)),* })?,
                )*}
            }
        }
    };
}

pub(crate) use {stored_enum, stored_in_status, stored_struct};

macro_rules! stored_as_is {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            type Form = Self;

            fn store(&self) -> Self {
                self.to_owned()
            }

            fn restore(form: Self) -> Self {
                form
            }
        }
    )*};
}

stored_as_is!(bool, u8, u16, u32, u64, f64, String, Uuid, IpAddr, Ipv6Addr, IpNet, SocketAddr);
stored_as_is!(Name, EndpointRef, RootedPath, Pin, Rate, Time, BTreeSet<Name>);
stored_as_is!([u32; 4], chrono_tz::Tz, rust_decimal::Decimal, serde_json::Value);

/// Converts a container item by item: `$store` and `$restore` say how.
macro_rules! stored_container {
    (<$($item:ident),*> $type:ty as $form:ty, |$it:ident| $store:expr, $restore:expr) => {
        impl<$($item: Stored),*> Stored for $type {
            type Form = $form;

            fn store(&self) -> Self::Form {
                let $it = self;
                $store
            }

            fn restore($it: Self::Form) -> Self {
                $restore
            }
        }
    };
}

stored_container!(<T> Option<T> as Option<T::Form>, |it| it.as_ref().map(T::store), it.map(T::restore));
stored_container!(<T> Box<T> as Box<T::Form>, |it| Box::new(T::store(it)), Box::new(T::restore(*it)));
stored_container!(<T> [T; 2] as [T::Form; 2], |it| it.each_ref().map(T::store), it.map(T::restore));
stored_container!(<A, B> (A, B) as (A::Form, B::Form),
    |it| (it.0.store(), it.1.store()), (A::restore(it.0), B::restore(it.1)));
stored_container!(<T> Box<[T]> as Vec<T::Form>, |it| it.iter().map(T::store).collect(), it.into_iter().map(T::restore).collect());
stored_container!(<T> Vec<T> as Vec<T::Form>,
    |it| it.iter().map(T::store).collect(), it.into_iter().map(T::restore).collect());

impl<K: Stored<Form: Ord> + Ord, V: Stored> Stored for BTreeMap<K, V> {
    type Form = BTreeMap<K::Form, V::Form>;

    fn store(&self) -> Self::Form {
        self.iter().map(|(key, value)| (key.store(), value.store())).collect()
    }

    fn restore(form: Self::Form) -> Self {
        form.into_iter().map(|(key, value)| (K::restore(key), V::restore(value))).collect()
    }
}
