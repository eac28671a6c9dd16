"""Prints the signals that wardend sends to this user. With `subscribe`, it asks for them first."""

import sys

from gi.repository import Gio, GLib

NAME = "org.warden.Warden1"


def show(_bus, _sender, _path, _interface, member, arguments):
    print(member, *arguments.unpack(), flush=True)


bus = Gio.bus_get_sync(Gio.BusType.SYSTEM)
bus.signal_subscribe(None, NAME, None, None, None, Gio.DBusSignalFlags.NONE, show)
method = "Subscribe" if "subscribe" in sys.argv else "GetStatus"
bus.call_sync(NAME, "/org/warden/Warden1", NAME, method, None, None, Gio.DBusCallFlags.NONE, -1)
print("listening", flush=True)
GLib.MainLoop().run()
