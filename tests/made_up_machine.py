"""A tree with /sys, /proc, /dev and /etc as Linux lays them out, for `rankwatch doctor --root`."""

import struct


def pci_config(acs_control):
    """A bridge's registers, in which ACS comes after error reporting."""
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x148 << 20 | 1 << 16 | 0x0001)
    struct.pack_into("<IHH", config, 0x148, 1 << 16 | 0x000D, 0x5F, acs_control)
    return bytes(config)


class MadeUpMachine:
    """It starts healthy, with two GPUs behind one switch."""

    ROOT_PORT = "sys/devices/pci0000:00/0000:00:01.0"
    SWITCH = f"{ROOT_PORT}/0000:01:00.0"

    def __init__(self, root):
        self.root = root
        self.routes = []
        self.write(f"{self.ROOT_PORT}/config", pci_config(0x1D))
        self.write(f"{self.SWITCH}/config", bytes(4096))
        for number in range(2):
            self.write(f"{self.port(number)}/config", pci_config(0))
            self.add_device(self.gpu(number), "0x10de", "0x030200")
        self.add_device(f"{self.port(0)}/0000:03:00.1", "0x10de", "0x040300")  # Its sound.
        self.add_device("sys/devices/pci0000:00/0000:00:02.0", "0x1a03", "0x030000")
        self.write("sys/module/nvidia/version", "580.65.06\n")
        self.write("proc/self/syscall", "running\n")
        self.write("proc/self/status", "Name:\tpython\nCapEff:\t0000000000000000\n")
        self.write("proc/mounts", "tmpfs /dev/shm tmpfs rw,nosuid,nodev 0 0\n")
        (root / "dev/shm").mkdir(parents=True)
        self.add_interface("lo", 1, state="unknown", address=False)
        self.add_interface("eth0", 4)

    def port(self, number):
        return f"{self.SWITCH}/0000:02:0{number}.0"

    def gpu(self, number):
        return f"{self.port(number)}/0000:0{number + 3}:00.0"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def add_device(self, folder, vendor, kind):
        self.write(f"{folder}/vendor", vendor + "\n")
        self.write(f"{folder}/class", kind + "\n")
        link = self.root / "sys/bus/pci/devices" / folder.rpartition("/")[2]
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"../../../../{folder}")

    def add_interface(self, name, index, state="up", address=True):
        self.write(f"sys/class/net/{name}/operstate", state + "\n")
        self.write(f"sys/class/net/{name}/ifindex", f"{index}\n")
        self.routes += [f"{name}\t0000000A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n"] * address
        self.write("proc/net/route", "Iface\tDestination\tGateway\tFlags\n" + "".join(self.routes))
