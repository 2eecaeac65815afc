//! The partitions that the ledger holds. Records come and go in runs from one partition, and each looks it up a dozen
//! times, so the last one found is tried before the map.

use std::cell::Cell;
use std::ops::{Index, IndexMut};

use super::partition::Partition;
use super::{Assignment, Map};

#[derive(Default)]
pub(super) struct Partitions {
    held: Vec<(Assignment, Partition)>,
    places: Map<Assignment, usize>,
    last_found: Cell<usize>,
}

impl Partitions {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    #[inline]
    pub fn get(&self, assignment: &Assignment) -> Option<&Partition> {
        self.place(assignment).map(|place| &self.held[place].1)
    }

    #[inline]
    pub fn get_mut(&mut self, assignment: &Assignment) -> Option<&mut Partition> {
        self.place(assignment).map(|place| &mut self.held[place].1)
    }

    pub fn insert(&mut self, assignment: Assignment, partition: Partition) {
        assert!(self.places.insert(assignment, self.held.len()).is_none(), "an assignment is used once");
        self.held.push((assignment, partition));
    }

    pub fn remove(&mut self, assignment: &Assignment) -> Option<Partition> {
        let place = self.places.remove(assignment)?;
        let (_, partition) = self.held.swap_remove(place);
        if let Some(&(moved, _)) = self.held.get(place) {
            self.places.insert(moved, place);
        }
        Some(partition)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (&Assignment, &Partition)> + Clone {
        self.held.iter().map(|(assignment, partition)| (assignment, partition))
    }

    pub fn values(&self) -> impl Iterator<Item = &Partition> + Clone {
        self.held.iter().map(|(_, partition)| partition)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.held.iter_mut().map(|(_, partition)| partition)
    }

    #[inline]
    fn place(&self, assignment: &Assignment) -> Option<usize> {
        let last = self.last_found.get();
        if self.held.get(last).is_some_and(|(held, _)| held == assignment) {
            Some(last)
        } else {
            self.look_up(assignment)
        }
    }

    #[inline(never)]
    fn look_up(&self, assignment: &Assignment) -> Option<usize> {
        self.places.get(assignment).copied().inspect(|&place| self.last_found.set(place))
    }
}

/// For an assignment that must be held, such as a slot's. Use `get` for one that the ledger's caller names.
impl Index<Assignment> for Partitions {
    type Output = Partition;

    #[inline]
    fn index(&self, assignment: Assignment) -> &Partition {
        self.get(&assignment).expect("the partition is held")
    }
}

impl IndexMut<Assignment> for Partitions {
    #[inline]
    fn index_mut(&mut self, assignment: Assignment) -> &mut Partition {
        self.get_mut(&assignment).expect("the partition is held")
    }
}
