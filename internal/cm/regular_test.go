package cm

import "testing"

// connectOnce leaves a connection whose listener has gone.
func (w *world) connectOnce() (passive *user) {
	listener := w.b.listen(tcp)
	w.a.resolve(tcp, w.b).connect()
	w.deliver()
	passive = listener.onlyRequest()
	passive.accept()
	w.deliver()
	listener.destroy()
	return passive
}

func TestConnectedHostIsEarly(t *testing.T) {
	each(t, map[string]func(*world){
		"the server listens anew": func(w *world) {
			w.connectOnce()
			second := w.a.resolve(tcp, w.b).connect()
			w.deliver()
			listener := w.b.listen(tcp)
			w.run(w.b.timeout / graceFraction)
			listener.onlyRequest().accept()
			w.settle()
			second.wantEvents("established")
		},
		"it does not": func(w *world) {
			w.connectOnce()
			second := w.a.resolve(tcp, w.b).connect()
			w.run(2 * w.b.timeout / graceFraction)
			want(w, "the reason", second.wantEvents("rejected").Status, ReasonNoService)
		},
		"the connection has ended": func(w *world) {
			passive := w.connectOnce()
			passive.disconnect()
			second := w.a.resolve(tcp, w.b).connect()
			w.deliver()
			want(w, "the reason", second.wantEvents("rejected").Status, ReasonNoService)
			want(w, "the hosts remembered", len(w.b.regulars), 0)
		},
	})
}
