//! Runs a keyed logic as a pipeline does: the user's functions, windows, a join or deduplication.

use std::rc::Rc;

use connector_base::{
    Result,
    state::{KeyedEngine, KeyedLogic},
};
use serde::{Serialize, de::DeserializeOwned};
use timely::ExchangeData;

use super::{Timed, front::Front, outputs::Emitted};

pub(super) type KeyOf<K, T> = Rc<dyn Fn(&T) -> K>;

pub(super) struct LogicFront<K, T, L> {
    key_of: KeyOf<K, T>,
    logic: L,
}

impl<K, T, L> LogicFront<K, T, L> {
    pub(super) fn new(key_of: KeyOf<K, T>, logic: L) -> Self {
        Self { key_of, logic }
    }
}

impl<K, T, L> Front for LogicFront<K, T, L>
where
    K: Serialize + DeserializeOwned + 'static,
    T: ExchangeData,
    L: KeyedLogic<K, T, Output: 'static> + 'static,
{
    type Key = K;
    type Input = Timed<T>;
    type Output = Timed<L::Output>;

    fn start(&mut self, engine: &mut KeyedEngine<K>) -> Result<()> {
        self.logic.start(engine)
    }

    fn on_input(
        &mut self,
        input: Vec<Timed<T>>,
        engine: &mut KeyedEngine<K>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()> {
        // What the clock has made due, or a timer that is set behind the watermark, goes before the
        // next element.
        for (element, timestamp) in input {
            self.fire_due(engine, emitted)?;
            let key = (self.key_of)(&element);
            self.logic
                .process(engine, &key, element, timestamp, emitted)?;
        }
        self.fire_due(engine, emitted)
    }

    fn fire_due(
        &mut self,
        engine: &mut KeyedEngine<K>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()> {
        while self.logic.fire(engine, emitted)? {}
        Ok(())
    }

    fn fire_last(
        &mut self,
        engine: &mut KeyedEngine<K>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()> {
        // State may expire by the clock though no timer is left.
        self.fire_due(engine, emitted)?;
        while engine.next_last_round()? {
            self.fire_due(engine, emitted)?;
        }
        Ok(())
    }
}
