//! Chooses the subnet to launch in. Free addresses change too fast to be kept in a class's status,
//! so they are remembered here.

use std::cmp::Reverse;
use std::collections::HashMap;

use drover_api::nodeclass::Subnet;
use tokio::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct Subnets {
    free: HashMap<String, i32>,
    full_until: HashMap<String, Instant>,
    /// The subnets that each class last launched from.
    of_class: HashMap<String, Vec<Subnet>>,
}

impl Subnets {
    pub(crate) fn observe(&mut self, id: &str, free: i32) {
        self.free.insert(id.to_owned(), free);
    }

    /// Spreads a burst of launches until EC2's own count is next read.
    pub(crate) fn spend(&mut self, id: &str, addresses: i32) {
        if let Some(free) = self.free.get_mut(id) {
            *free = free.saturating_sub(addresses);
        }
    }

    /// A fragmented subnet can count many free addresses and still have no prefix to give, so
    /// EC2's refusal outranks the count.
    pub(crate) fn set_aside(&mut self, id: &str, until: Instant) {
        self.full_until.insert(id.to_owned(), until);
    }

    pub(crate) fn set_class(&mut self, class: &str, subnets: &[Subnet]) {
        self.of_class.insert(class.to_owned(), subnets.to_vec());
    }

    /// The class's best subnet in a zone, and whether it is thought to have room.
    pub(crate) fn best(&self, class: &str, zone: &str, now: Instant) -> Option<(&str, bool)> {
        let has_room = |id: &str| self.full_until.get(id).is_none_or(|until| *until <= now);
        let in_zone = self.of_class.get(class)?.iter().filter(|subnet| subnet.zone == zone);
        let best = in_zone.max_by_key(|subnet| {
            (has_room(&subnet.id), self.free.get(&subnet.id), Reverse(&subnet.id))
        })?;
        Some((&best.id, has_room(&best.id)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_roomiest_subnet_of_the_zone_is_used_until_it_is_spent_or_refused() {
        let subnet =
            |id: &str, zone: &str| Subnet { id: id.into(), zone: zone.into(), ..Subnet::default() };
        let (mut subnets, now) = (Subnets::default(), Instant::now());
        let later = now + Duration::from_secs(60);
        subnets.set_class(
            "web",
            &[subnet("small", "a"), subnet("large", "a"), subnet("elsewhere", "b")],
        );
        for (id, free) in [("small", 100), ("large", 150), ("elsewhere", 900)] {
            subnets.observe(id, free);
        }
        assert_eq!(subnets.best("web", "a", now), Some(("large", true)));
        subnets.spend("large", 60);
        assert_eq!(subnets.best("web", "a", now), Some(("small", true)));
        subnets.set_aside("small", later);
        assert_eq!(subnets.best("web", "a", now), Some(("large", true)));
        subnets.set_aside("large", later);
        assert_eq!(subnets.best("web", "a", now), Some(("small", false)));
        assert_eq!(subnets.best("web", "a", later), Some(("small", true)));
        assert_eq!(subnets.best("web", "c", now), None);
    }
}
