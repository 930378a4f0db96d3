package disk

import "time"

// A log file is collected once this share of it is dead. Collecting writes the rest
// again, and the rest often dies soon too, so it is put off until space is wanted.
const (
	deadShareByDefault = 0.9
	deadShareIfBloated = 0.2
	deadShareIfFull    = 0.05
)

// probe checks that the volume works, and brings Room up to date.
//
// It pauses while another program is quickly filling the last of the volume. That
// is just when reclaiming would start, and Badger would not survive finding no
// space for a table that it has created.
func (d *Disk) probe() (err error) {
	const pause, maxPauses, noiseBytes = 100 * time.Millisecond, 10, 2 << 20
	if d.blobs.writtenBytes-d.measuredAt > d.volume.logFileBytes() {
		d.measureFiles()
	}
	for range maxPauses {
		if d.freeBytes, err = d.volume.probe(); err != nil {
			return err
		}
		d.updateRoom()
		share := d.freeBytes + d.fileBytes
		if d.freeBytes > 8*d.volume.reserveBytes || d.shareBytes-share < max(noiseBytes, d.freeBytes/8) {
			d.shareBytes = max(d.shareBytes, share)
			return nil
		}
		d.shareBytes = share
		time.Sleep(pause)
	}
	return nil
}

// measureFiles takes a system call for each file, so most writes only estimate.
func (d *Disk) measureFiles() {
	d.fileBytes, d.measuredAt = allocated(d.volume.dir), d.blobs.writtenBytes
}

// updateRoom works from what is live, so that Room does not swing with collection.
func (d *Disk) updateRoom() {
	v := d.volume
	unused := d.freeBytes
	if d.canReclaim() && !d.starved.Load() {
		unused += d.fileBytes - d.blobs.liveBytes
	}
	// Garbage under deadShareIfFull stays, and so does that of the newest log file.
	// The other log file's worth is for the tree.
	overhead := (d.freeBytes+d.fileBytes)/16 + 2*v.logFileBytes()
	d.room.Store(unused - overhead - v.reserveBytes - v.marginBytes())
}

// canReclaim reports that there is the space that reclaiming itself needs.
func (d *Disk) canReclaim() bool { return d.freeBytes >= d.volume.reserveBytes*5/8 }

// reclaim probes the volume, takes one step to give space back if that is worth
// its cost, and reports whether it did.
func (d *Disk) reclaim(idle bool) (bool, error) {
	if err := d.probe(); err != nil || !d.canReclaim() {
		return false, err
	}
	deleted, live, logFile := d.blobs.deletedBytes, d.blobs.liveBytes, d.volume.logFileBytes()
	switch {
	case d.collecting && d.fileBytes > live*9/8+2*logFile:
		return true, d.collect(deadShareIfBloated)
	case d.collecting:
		return true, d.collect(deadShareByDefault)
	// A compaction rewrites the whole tree, so it waits for garbage in proportion to
	// the store. The bar is lower when idle, so that less is left for a busy time.
	case deleted >= max(2*logFile, live/8), idle && deleted >= max(1<<20, live/32), d.blobs.needsCompaction():
		return true, d.compact()
	}
	return false, nil
}

// awaitSpace returns when the volume takes bytes more and still has its reserve.
// It reclaims all that it can before it waits.
func (d *Disk) awaitSpace(bytes int64) error {
	defer d.starved.Store(false)
	for tried, rolled := false, false; ; {
		err := d.probe()
		if err != nil || d.freeBytes >= bytes+d.volume.reserveBytes {
			return err
		}
		if !tried {
			tried, d.collecting = true, true
		}
		deleted := d.blobs.deletedBytes
		switch can := d.canReclaim(); {
		case can && (deleted >= d.volume.logFileBytes() || deleted > 0 && !d.collecting):
			err = d.compact()
		case can && d.collecting:
			err = d.collect(deadShareIfFull)
		case can && !rolled:
			// Badger collects nothing while the newest log file has the most garbage.
			rolled, d.collecting = true, true
			err = d.blobs.rollLog(int64(deadShareIfFull * float64(d.volume.logFileBytes())))
		default:
			d.starved.Store(true)
			d.updateRoom()
			select {
			case <-time.After(probeInterval / 2):
			case <-d.closing:
				err = d.volume.full(d.freeBytes)
			}
		}
		if err != nil {
			return err
		}
	}
}

// compact makes Badger learn what is dead in its log files. Nothing else tells it.
func (d *Disk) compact() error {
	defer d.measureFiles()
	d.blobs.deletedBytes, d.collecting = 0, true
	return d.blobs.compact(func() error {
		d.measureFiles()
		return d.probe()
	})
}

func (d *Disk) collect(deadShare float64) (err error) {
	defer d.measureFiles()
	d.collecting, err = d.blobs.collect(deadShare)
	return err
}
