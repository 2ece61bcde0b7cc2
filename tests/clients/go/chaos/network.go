package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"
)

// Network routes between the nodes' namespaces through the rig's. Only forwarded packets are ever dropped, so clients
// reach both sides of a partition, and a deposed leader can still be asked to take records.
type Network struct{ blocked []Link }

// Link is one direction between two nodes.
type Link struct{ from, to *Node }

const rules = `
table ip chaos { chain links { type filter hook forward priority 0; }; }
flush chain ip chaos links
`

// raiseLoopback does without iproute2, which only partitions need.
func raiseLoopback() error {
	socket := get(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))
	defer unix.Close(socket)
	request := get(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func probeNetwork() error {
	_, err := exec.LookPath("nsenter")
	return errors.Join(err,
		execute(rules, "nft", "-f", "-"),
		execute("link add probe type veth\nlink delete probe", "ip", "-batch", "-"),
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

// plug makes a node's namespace, held by a mount on a file, and returns the node's address in it.
func (n *Network) plug(id int32, namespace string) string {
	subnet := fmt.Sprint("198.18.", id)
	must(os.WriteFile(namespace, nil, 0o600))
	must(execute("", "unshare", "--net="+namespace, "true"))
	must(execute(fmt.Sprintf(`link add node%[1]d type veth peer name wire netns "%[2]s"
		address add %[3]s.1/24 dev node%[1]d
		link set node%[1]d up`, id, namespace, subnet), "ip", "-batch", "-"))
	must(execute(fmt.Sprintf(`link set lo up
		address add %[1]s.2/24 dev wire
		link set wire up
		route add default via %[1]s.1`, subnet), "nsenter", "--net="+namespace, "ip", "-batch", "-"))
	return subnet + ".2"
}

func (n *Network) unplug(namespace string) {
	_ = unix.Unmount(namespace, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	_ = os.Remove(namespace)
}

// block drops the packets of some links until heal is called. Blocks may overlap.
func (n *Network) block(links []Link) (heal func()) {
	n.blocked = append(n.blocked, links...)
	n.apply()
	return func() {
		for _, link := range links {
			index := slices.Index(n.blocked, link)
			n.blocked = slices.Delete(n.blocked, index, index+1)
		}
		n.apply()
	}
}

func (n *Network) apply() {
	script := rules
	for _, link := range n.blocked {
		script += fmt.Sprintf("add rule ip chaos links ip saddr %s ip daddr %s drop\n", link.from.host, link.to.host)
	}
	must(execute(script, "nft", "-f", "-"))
}
