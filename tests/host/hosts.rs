//! Each thread here stands for one host's process.

use std::thread;
use std::time::Duration;

use simtpu::*;
use simtpu_network::{KeyValueStore as _, MemoryStore};

use crate::harness::*;

#[derive(Default)]
struct Store(MemoryStore);

impl KeyValueStore for Store {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.put(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.0.get(key, timeout)
    }
}

/// Runs `host` on each of two hosts, which have two devices each. Neither leaves before the other is done.
fn on_two_hosts(host: impl Fn(&TpuClient) -> Result<()> + Sync) {
    let (store, host) = (&Store::default(), &host);
    let start =
        move |index| TpuClient::join("v5e:2x2", index, 2, store).and_then(|client| host(&client).map(|()| client));
    let clients = thread::scope(|scope| [0, 1].map(|index| scope.spawn(move || start(index))).map(|host| host.join()));
    assert_eq!(clients.map(|client| client.unwrap().unwrap().process_index()), [0, 1]);
}

fn ids_on_devices(executable: &TpuExecutable) -> Result<Vec<TpuBuffer>> {
    let upload = |device: &TpuDevice| TpuBuffer::from_literal(device, &Literal::scalar(device.id() as i32));
    executable.local_devices().iter().map(upload).collect()
}

#[test]
fn a_host_sees_all_devices_and_uses_its_own() {
    on_two_hosts(|client| {
        assert_eq!((client.device_count(), client.local_device_count()), (4, 2));
        let (ours, theirs): (Vec<_>, Vec<_>) = client.devices().into_iter().partition(TpuDevice::is_addressable);
        assert_eq!((&ours, theirs[0].process_index()), (&client.local_devices(), 1 - client.process_index()));
        assert_fails(TpuBuffer::from_literal(&theirs[0], &Literal::scalar(1)), "Use one of the client's local devices");
        let negate = TpuExecutable::compile(client, NEGATE, &CompileOptions::default())?;
        assert_eq!(negate.local_devices(), &ours[..1]);
        Ok(())
    });
}

#[test]
fn replicas_add_up_across_hosts() {
    on_two_hosts(|client| {
        let sum = TpuExecutable::compile(client, SUM, &on_grid(4, 1))?;
        let once = sum.execute_sharded(&[&ids_on_devices(&sum)?])?;
        let twice = sum.execute_sharded(&[&once[0]])?;
        let values: Vec<_> = twice[0].iter().map(TpuBuffer::to_literal).collect::<Result<_>>()?;
        assert_eq!(values, vec![Literal::scalar(4 * (1 + 2 + 3)); 2]);
        Ok(())
    });
}

#[test]
fn a_replica_that_cannot_start_ends_those_of_the_other_host() {
    on_two_hosts(|client| {
        let sum = TpuExecutable::compile(client, SUM, &on_grid(4, 1))?;
        let (x, last) = (ids_on_devices(&sum)?, client.local_devices()[1].executor()?);
        let is_full = client.process_index() == 1;
        let _ballast = last.allocate(if is_full { last.device_memory_usage()?.free } else { 0 })?;
        assert_fails(sum.execute_sharded(&[&x]), if is_full { "out of HBM" } else { "TPU 3 did not start" });
        Ok(())
    });
}

#[test]
fn a_panic_in_the_store_is_an_error() {
    struct Broken;

    impl KeyValueStore for Broken {
        fn put(&self, _: &str, _: &[u8]) -> Result<()> {
            panic!("read-only")
        }

        fn get(&self, _: &str, _: Duration) -> Result<Vec<u8>> {
            panic!("write-only")
        }
    }

    assert_fails(TpuClient::join("v5e:2x2", 0, 2, &Broken), "the key-value store panicked: read-only");
}
