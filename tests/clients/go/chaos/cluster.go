package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"penstock/clients/chaos/disk"
)

// Layout gives the node ids of each role.
type Layout struct{ brokers, controllers []int32 }

var layouts = map[string]Layout{
	"single":   {brokers: []int32{1}},
	"combined": {[]int32{1, 2, 3}, []int32{1, 2, 3}},
	"separate": {[]int32{4, 5, 6}, []int32{1, 2, 3}},
}

func (l Layout) isSingle() bool { return l.controllers == nil }

type Cluster struct {
	Layout
	nodes   []*Node       // in the order of their ids, from 1
	network *Network      // nil on loopback
	rack    *disk.Rack    // nil on the host's disk
	formats []disk.Format // of each broker's images, if it has any
	watch   *Watch
}

// singleShards are what a lone node may start with, so that its stores are dealt out anew.
var singleShards = []int{1, 2, 3, 4, 8}

// smallSettings make extents roll, checkpoints happen and the cache overflow all the time.
func smallSettings() []string {
	shards := runtime.NumCPU()
	if options.layout.isSingle() {
		shards = slices.Max(singleShards)
	}
	return []string{"store.extent.bytes=1048576", fmt.Sprint("memory.bytes=", shards*32<<20)}
}

// withCluster starts a cluster, runs work on it once it has formed, stops it cleanly and releases all that it made.
func withCluster(host Host, settings []string, work func(*Cluster)) {
	(&Cluster{Layout: options.layout}).run(host, settings, work)
}

// withImages gives each broker a log directory in each format, on a loop device of its own. It comes after isolate.
func withImages(formats []disk.Format, settings []string, work func(*Cluster)) {
	(&Cluster{Layout: options.layout, formats: formats}).run(plainHost, settings, work)
}

func (c *Cluster) run(host Host, settings []string, work func(*Cluster)) {
	makeHome()
	defer c.release()
	count := slices.Max(c.brokers)
	if host.noDisks == nil {
		c.rack = get(disk.Start(filepath.Join(home, "drives"), int(count)))
	}
	if host.noNetwork == nil && !c.isSingle() {
		c.network = &Network{}
	}
	for id := range count {
		c.addNode(id + 1)
	}
	for _, node := range c.nodes {
		lines := slices.Concat(c.settingsOf(node), settings, options.settings)
		must(os.WriteFile(node.path("server.properties"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		c.start(node)
	}
	watchers := newCrew()
	defer watchers.dismiss()
	c.watch = startWatch(c, watchers)
	c.awaitHealth()
	work(c)
	watchers.dismiss()
	for _, node := range slices.Backward(c.nodes) {
		node.stop()
	}
}

func (c *Cluster) node(id int32) *Node {
	if id < 1 || int(id) > len(c.nodes) {
		return nil
	}
	return c.nodes[id-1]
}

func (c *Cluster) addNode(id int32) {
	node := &Node{id: id, dir: filepath.Join(home, fmt.Sprint("node-", id)), host: "127.0.0.1"}
	c.nodes = append(c.nodes, node)
	must(os.MkdirAll(node.path("disk"), 0o755))
	if c.rack != nil {
		node.disk = c.rack.Disk(int(id-1), node.path("disk"))
	}
	if c.network != nil {
		node.namespace = node.path("namespace")
		node.host = c.network.plug(id, node.namespace)
	}
	if slices.Contains(c.brokers, id) {
		node.address = fmt.Sprint(node.host, ":", freePort())
		// Each begins with another format, since the first holds the metadata.
		for index := range c.formats {
			format := c.formats[(index+int(id)-1)%len(c.formats)]
			image := disk.Image(node.path(fmt.Sprint("disk-", index)), format)
			node.images = append(node.images, image)
			must(image.Replace(options.diskBytes))
		}
	}
	if slices.Contains(c.controllers, id) {
		node.controllerAddress = fmt.Sprint(node.host, ":", freePort())
	}
}

func (c *Cluster) settingsOf(node *Node) []string {
	var roles, listeners, voters []string
	if node.address != "" {
		roles, listeners = append(roles, "broker"), append(listeners, "PLAINTEXT://"+node.address)
	}
	if node.controllerAddress != "" {
		roles, listeners = append(roles, "controller"), append(listeners, "CONTROLLER://"+node.controllerAddress)
	}
	settings := []string{fmt.Sprint("node.id=", node.id), "listeners=" + strings.Join(listeners, ","), "log.dirs=" + strings.Join(node.logDirs(), ",")}
	if c.isSingle() {
		return settings
	}
	for _, id := range c.controllers {
		voters = append(voters, fmt.Sprint(id, "@", c.node(id).controllerAddress))
	}
	return append(settings,
		"process.roles="+strings.Join(roles, ","),
		"controller.quorum.voters="+strings.Join(voters, ","),
		"controller.listener.names=CONTROLLER")
}

// start does nothing to a node that runs.
func (c *Cluster) start(node *Node) {
	if node.life != nil {
		return
	}
	note("starting %v", node)
	if c.isSingle() && c.formats == nil {
		node.start(fmt.Sprint("shards=", singleShards[rand.IntN(len(singleShards))]))
	} else {
		node.start()
	}
}

// release must not panic. After a failure it saves what is on the rack's disks, which go with the rig.
func (c *Cluster) release() {
	cause := context.Cause(running)
	if cause != nil {
		note("failed: %v", cause)
	}
	for _, node := range c.nodes {
		// A process that waits for a frozen disk cannot be killed.
		for _, image := range node.images {
			abortOn(image.Thaw())
		}
		node.kill()
	}
	for _, node := range c.nodes {
		for _, image := range node.images {
			abortOn(image.Remove())
		}
		if node.namespace != "" {
			c.network.unplug(node.namespace)
		}
		if node.disk == nil {
			continue
		}
		if cause != nil && cause != errInterrupted && node.disk.Mounted() {
			if err := execute("", "cp", "-a", "--sparse=always", node.dataDir(), node.path("data")); err != nil {
				note("%v", err)
			}
		}
		abortOn(node.disk.Unmount())
	}
	if c.rack != nil {
		c.rack.Stop()
	}
}

// lastPort stays below the ephemeral ports, which a reconnecting client could take while a node is down.
var lastPort = 20000 + rand.IntN(10000)

func freePort() int {
	for attempt := 0; ; attempt++ {
		lastPort++
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", lastPort))
		if err == nil {
			listener.Close()
			return lastPort
		}
		if attempt == 100 {
			must(err)
		}
	}
}
